"""A heating station: it answers its company, and is paid for that."""
