"""Reading a market and its files on IPFS, and an account's session there."""
