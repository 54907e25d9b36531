// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {Lists} from "./Lists.sol";
import {Terms} from "./Types.sol";

/* solhint-disable no-inline-assembly */

/// @title The hashes that a trade computes again and again
/// @notice Each is the Keccak-256 of the encoding that its comment gives. Those that share a slot are cut short.
/// @dev The assembly uses scratch space and unallocated memory, which costs far less than `abi.encode`. An argument
/// narrower than a word is widened first, since its spare bits are undefined.
library Digests {
    /// @dev The fields before `Terms.committee`, a word each.
    uint256 private constant FIXED_TERMS_BYTES = 21 * 32;

    /// @dev The fixed fields, then the members, as they lie in calldata. `Published` refuses words with stray bits.
    function ofTerms(Terms calldata terms) internal pure returns (bytes27 digest) {
        address[] calldata committee = terms.committee;
        assembly ("memory-safe") {
            let free := mload(0x40)
            let size := shl(5, committee.length)
            calldatacopy(free, terms, FIXED_TERMS_BYTES)
            calldatacopy(add(free, FIXED_TERMS_BYTES), committee.offset, size)
            digest := keccak256(free, add(FIXED_TERMS_BYTES, size))
        }
    }

    /// @dev `abi.encode(history, msg.sender, first, second)`: the caller's step, added to what the next vote is bound
    /// to. It is short because it only has to tell apart two histories that a reorganisation could swap.
    function ofStep(bytes32 history, bytes32 first, bytes32 second) internal view returns (bytes11 digest) {
        assembly ("memory-safe") {
            let free := mload(0x40)
            mstore(free, history)
            mstore(add(free, 0x20), caller())
            mstore(add(free, 0x40), first)
            mstore(add(free, 0x60), second)
            digest := keccak256(free, 0x80)
        }
    }

    /// @dev `abi.encodePacked(int72(best), points)`
    function ofOutcome(int256 best, bytes calldata points) internal pure returns (bytes27 digest) {
        assembly ("memory-safe") {
            let free := mload(0x40)
            mstore(free, shl(184, best))
            calldatacopy(add(free, 9), points.offset, points.length)
            digest := keccak256(free, add(9, points.length))
        }
    }

    /// @dev `abi.encode(history, report, outcome)`
    function ofProposal(bytes32 history, bytes32 report, bytes32 outcome) internal pure returns (bytes25 digest) {
        assembly ("memory-safe") {
            let free := mload(0x40)
            mstore(free, history)
            mstore(add(free, 0x20), report)
            mstore(add(free, 0x40), outcome)
            digest := keccak256(free, 0x60)
        }
    }

    /// @dev `abi.encode(index, payee, amount)`. A leaf has 96 bytes and an inner node 64: neither passes for the other.
    function ofLine(uint256 index, address payee, uint256 amount) internal pure returns (bytes32 digest) {
        uint256 widePayee = uint160(payee);
        assembly ("memory-safe") {
            let free := mload(0x40)
            mstore(free, index)
            mstore(add(free, 0x20), widePayee)
            mstore(add(free, 0x40), amount)
            digest := keccak256(free, 0x60)
        }
    }

    /// @dev The Merkle root of one or more lines, given two lists of one length. Neighbours are hashed level by level,
    /// in place, and an odd node moves up as it is. A pair is hashed in ascending order, as `MerkleProof` expects.
    function ofLines(address[] calldata payees, uint256[] memory amounts) internal pure returns (bytes32 root) {
        bytes32[] memory nodes = new bytes32[](payees.length);
        for (uint256 i = 0; i < payees.length; ++i) nodes[i] = ofLine(i, Lists.at(payees, i), amounts[i]);
        assembly ("memory-safe") {
            let first := add(nodes, 0x20)
            let end := add(first, shl(5, payees.length))
            for {} gt(end, add(first, 0x20)) {} {
                let parent := first
                for { let left := first } lt(left, end) { left := add(left, 0x40) } {
                    let node := mload(left)
                    if lt(add(left, 0x20), end) {
                        let right := mload(add(left, 0x20))
                        let place := shl(5, gt(node, right))
                        mstore(place, node)
                        mstore(xor(place, 0x20), right)
                        node := keccak256(0, 0x40)
                    }
                    mstore(parent, node)
                    parent := add(parent, 0x20)
                }
                end := parent
            }
            root := mload(first)
        }
    }

    /// @dev `abi.encode(opener, pool, token, root, index / 256)`: all that a claim must get right.
    function ofWord(
        address opener,
        uint256 pool,
        IERC20 token,
        bytes32 root,
        uint256 index
    ) internal pure returns (bytes32 digest) {
        (uint256 wideOpener, uint256 wideToken) = (uint160(opener), uint160(address(token)));
        assembly ("memory-safe") {
            let free := mload(0x40)
            mstore(free, wideOpener)
            mstore(add(free, 0x20), pool)
            mstore(add(free, 0x40), wideToken)
            mstore(add(free, 0x60), root)
            mstore(add(free, 0x80), shr(8, index))
            digest := keccak256(free, 0xa0)
        }
    }
}
