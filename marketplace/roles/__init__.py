"""The buyer, seller, aggregator and auditor, and the loop that daemons share."""
