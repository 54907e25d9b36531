"""An owner of data."""
