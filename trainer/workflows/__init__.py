"""What users do without a chain: draft a task, simulate it, check data and predict."""
