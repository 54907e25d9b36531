"""Hi-GAS (Sun et al.): companies forecast together, each with its heating stations, and all are paid by merit."""
