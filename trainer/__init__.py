"""Machine learning for fedmarket. Nothing here knows of a chain or of IPFS."""
