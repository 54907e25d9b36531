"""What a party keeps on its own machine: its profile and keystore."""
