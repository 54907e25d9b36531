"""What all of `trainer` builds on: errors, schemas, tensor files, devices and metrics."""
