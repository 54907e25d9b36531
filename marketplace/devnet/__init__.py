"""A private chain and IPFS node on this machine, and the tools that they need."""

from marketplace.devnet.network import Devnet
from marketplace.devnet.nodes import Anvil, Ganache, Kubo

__all__ = ["Anvil", "Devnet", "Ganache", "Kubo"]
