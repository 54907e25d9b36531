// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {AddWorker} from "./AddWorker.sol";
import {Digests} from "./Digests.sol";
import {Status} from "./Status.sol";
import {Seat, Stage} from "./Types.sol";

/// @title Sellers' updates, round by round
/// @notice The draw goes round the seats like a clock's hand, from a start that the opening decision picks.
/// @dev Every seat gets as many turns as any other, give or take one, and whether it was ever drawn takes no storage.
abstract contract ModelTransmission is AddWorker {
    /// @notice A seat posted its update for the present round.
    event Posted(uint256 indexed task, uint256 seat, bytes32 file, bytes32 digest);

    /// @notice The caller has no seat in this task.
    error NotSeller();
    /// @notice It is not the caller's turn.
    error NotDrawn();
    /// @notice The caller has posted in this round.
    error AlreadyPosted();
    /// @notice The task is in another round.
    error WrongRound(uint256 round);

    /// @notice Posts the caller's update. The last one due closes the round.
    /// @param task The task's number.
    /// @param round The round that the update is for, so that a late transaction cannot land in the next.
    /// @param file The encrypted update on IPFS.
    /// @param digest SHA-256 of the update before encryption.
    function post(uint256 task, uint256 round, bytes32 file, bytes32 digest) external {
        Task storage stored = _tasks[task];
        (Status status, Seat storage seat) = (stored.status, stored.seats[msg.sender]);
        // The phase must be Training; working it out in full would cost more gas.
        if (!status.isAt(Stage.Running) || !status.isOpen() || status.round() == 0) revert WrongPhase(status.phase());
        if (round != status.round()) revert WrongRound(status.round());
        if (seat.number == 0) revert NotSeller();
        if (seat.lastPosted == round) revert AlreadyPosted();

        // Counts stay at or under MAX_SELLERS, the seat's number is not zero, and the draw starts at a seat.
        unchecked {
            uint256 index = uint256(seat.number) - 1;
            (uint256 seats, uint256 perRound) = (status.seats(), status.perRound());
            if ((index + seats - status.firstDrawn()) % seats >= perRound) revert NotDrawn();

            seat.lastPosted = uint16(round);
            status = status.withPosted(status.posted() + 1).withHistory(Digests.ofStep(status.history(), file, digest));
            stored.status = status.posted() == perRound ? status.withClosesAt(block.timestamp) : status;
            emit Posted(task, index, file, digest);
        }
    }
}
