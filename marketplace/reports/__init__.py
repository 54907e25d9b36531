"""What the chain and the public files say, as plain records for tables, JSON and pages."""
