"""The Merkle trees of allow-lists and pools, as the contracts build and check them."""

from collections.abc import Iterator, Sequence

import eth_abi
from eth_utils import keccak


def seller_leaf(seller: str) -> bytes:
    """A seller's leaf in an allow-list."""
    return keccak(eth_abi.encode(["address"], [seller]))


def line_leaf(index: int, payee: str, amount: int) -> bytes:
    """A payout line's leaf in a pool."""
    return keccak(eth_abi.encode(["uint256", "address", "uint256"], [index, payee, amount]))


def root(leaves: Sequence[bytes]) -> bytes:
    """The root of the tree over one or more leaves."""
    *_, top = _levels(leaves)
    return top[0]


def proof(leaves: Sequence[bytes], index: int) -> list[bytes]:
    """The sibling hashes that lead from the leaf at `index` to the root."""
    siblings = ((level, (index >> depth) ^ 1) for depth, level in enumerate(_levels(leaves)))
    return [level[sibling] for level, sibling in siblings if sibling < len(level)]


def _levels(nodes: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    """Each level of the tree, leaves first. Pairs are hashed in sorted order, and an odd node moves up unchanged."""
    yield nodes
    while len(nodes) > 1:
        pairs = (sorted(nodes[i : i + 2]) for i in range(0, len(nodes), 2))
        nodes = [keccak(b"".join(pair)) if len(pair) == 2 else pair[0] for pair in pairs]
        yield nodes
