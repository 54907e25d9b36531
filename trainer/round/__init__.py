"""A round of the market as pure transitions. Simulation, aggregators and audits all run them."""
