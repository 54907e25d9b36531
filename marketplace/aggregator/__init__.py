"""A member of committees."""
