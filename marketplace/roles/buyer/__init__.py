"""A buyer of training."""
