// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

/* solhint-disable no-inline-assembly */

/// @title Reads of calldata inside loops, without a second bounds check
/// @notice The caller keeps each index in range.
library Lists {
    uint256 internal constant POINT_BYTES = 3;

    /// @dev `list[index]`, for an index under the list's length.
    function at(address[] calldata list, uint256 index) internal pure returns (address item) {
        assembly ("memory-safe") {
            item := calldataload(add(list.offset, shl(5, index)))
        }
    }

    /// @dev A seat's points, for a seat under `points.length / POINT_BYTES`.
    function pointsOf(bytes calldata points, uint256 seat) internal pure returns (uint256 value) {
        assembly ("memory-safe") {
            value := shr(232, calldataload(add(points.offset, mul(POINT_BYTES, seat))))
        }
    }
}
