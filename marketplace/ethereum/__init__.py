"""Talking to an Ethereum node: ABI, RPC, transactions, tokens and deployment."""
