// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {ReentrancyGuard} from "@openzeppelin/contracts/utils/ReentrancyGuard.sol";

/// @title The one way in for tokens
/// @notice What arrives is measured, so a token's hooks may move nothing in or out meanwhile.
abstract contract Deposits is ReentrancyGuard {
    /// @notice The token delivered less than it was asked to.
    error DepositArrivedShort(uint256 asked, uint256 arrived);

    /// @dev Takes `amount` from the caller, whole or not at all.
    function _deposit(IERC20 token, uint256 amount) internal {
        if (amount == 0) return;
        uint256 arrived = _pull(token, amount);
        if (arrived < amount) revert DepositArrivedShort(amount, arrived);
    }

    /// @dev Asks the token for `amount` of the caller's, and says how much came.
    function _pull(IERC20 token, uint256 amount) internal nonReentrant returns (uint256 arrived) {
        uint256 held = token.balanceOf(address(this));
        SafeERC20.safeTransferFrom(token, msg.sender, address(this), amount);
        return token.balanceOf(address(this)) - held;
    }

    /// @dev Comes before every way out. A caller that began the transaction and has no code, not even by EIP-7702, is
    /// inside no hook, which spares most callers a read of storage.
    function _checkNoDepositUnderWay() internal view {
        // solhint-disable-next-line avoid-tx-origin
        if (msg.sender == tx.origin && msg.sender.code.length == 0) return;
        if (_reentrancyGuardEntered()) revert ReentrancyGuardReentrantCall();
    }
}
