"""Hi-GAS on the market: companies, their stations, and what passes between them."""
