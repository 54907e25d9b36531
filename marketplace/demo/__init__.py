"""A whole trade on one machine."""
