"""Merkle roots and proofs."""

from functools import reduce

from eth_utils import keccak

from marketplace.protocol import merkle


def test_each_merkle_proof_leads_from_its_own_leaf_to_the_root():
    def climb(leaf, proof):
        return reduce(lambda node, sibling: keccak(min(node, sibling) + max(node, sibling)), proof, leaf)

    for size in range(1, 19):
        leaves = [merkle.seller_leaf(f"0x{number + 1:040x}") for number in range(size)]
        for index, leaf in enumerate(leaves):
            assert climb(leaf, merkle.proof(leaves, index)) == merkle.root(leaves)
