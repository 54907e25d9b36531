"""A task's formats: the task file, its public spec, the validation bundle, checkpoints and updates."""
