"""A heating station: it fits a model with its company, and sells it partial predictions."""
