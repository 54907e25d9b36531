"""A gas company: it sells training, and buys partial predictions from its stations."""
