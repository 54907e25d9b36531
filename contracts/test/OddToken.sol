// SPDX-License-Identifier: MIT
// solhint-disable one-contract-per-file
pragma solidity 0.8.30;

import {Address} from "@openzeppelin/contracts/utils/Address.sol";
import {TestToken} from "./TestToken.sol";

/// @title A token for tests, with six decimals, a transfer fee, a block list and a hook
/// @notice All but the decimals are off until someone turns them on.
contract OddToken is TestToken {
    struct Hook {
        address target;
        bytes data;
        bool afterMove; // whether it runs after the balances change, or before
        bool fromConstructor; // whether it comes from a contract that has no code yet, or from the token
    }

    uint256 private _feeBasisPoints;
    mapping(address account => bool) private _blocked;
    Hook private _hook;

    /// @notice The sender or the recipient is on the block list.
    error Blocked();

    /// @notice Burns this part of each later transfer.
    function setFee(uint256 basisPoints) external {
        _feeBasisPoints = basisPoints;
    }

    /// @notice Puts an account on the block list, or takes it off.
    function setBlocked(address account, bool blocked) external {
        _blocked[account] = blocked;
    }

    /// @notice Makes the next transfer run `hook`, and fail if that fails.
    function setHook(Hook calldata hook) external {
        _hook = hook;
    }

    /// @notice Makes a call as the token, so that it can be a party to a trade.
    function act(address target, bytes calldata data) external {
        Address.functionCall(target, data);
    }

    /// @notice As the common stablecoins have.
    function decimals() public pure override returns (uint8) {
        return 6;
    }

    function _update(address from, address to, uint256 amount) internal override {
        if (_blocked[from] || _blocked[to]) revert Blocked();
        _runHook(false);
        uint256 fee = (amount * _feeBasisPoints) / 10_000;
        if (fee != 0) super._update(from, address(0), fee);
        super._update(from, to, amount - fee);
        _runHook(true);
    }

    function _runHook(bool afterMove) private {
        Hook memory hook = _hook;
        if (hook.target == address(0) || hook.afterMove != afterMove) return;
        delete _hook;
        if (hook.fromConstructor) new Newborn(hook.target, hook.data);
        else Address.functionCall(hook.target, hook.data);
    }
}

/// @title A caller without code
/// @notice It makes its one call while it is being deployed.
contract Newborn {
    constructor(address target, bytes memory data) {
        Address.functionCall(target, data);
    }
}
