"""Everything in fedmarket that talks to others: chain, storage, roles and commands."""
