"""The demos: whole trades on one machine, with each party in a process of its own."""
