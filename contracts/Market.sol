// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {PayChannel} from "./PayChannel.sol";
import {Settlement} from "./Settlement.sol";

/// @title The market: Registry, AddWorker, ModelTransmission, Aggregation and Settlement at one address
/// @notice There is no owner, pause or upgrade. Tokens leave only into the pool of the task that they came with.
/// @dev Safety assumes that a task's token moves no balance but by a transfer and debits no more than it was asked to,
/// and, for the split of a budget, that no quorum of the task's committee lies. Liveness assumes that the token lets
/// this contract and the channel transfer, and that the task's events can be read. It assumes nothing of any party.
contract Market is Settlement {
    /// @notice Deploys a market.
    /// @param channel Where its closed tasks are paid out, for ever.
    constructor(PayChannel channel) Settlement(channel) {}
}
