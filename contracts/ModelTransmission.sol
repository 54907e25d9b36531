// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {AddWorker} from "./AddWorker.sol";
import {Phase, Progress} from "./Types.sol";

/// @title Sellers' updates, round by round
/// @dev The draw goes round the seats like a clock's hand, from a start that the opening decision picks. Every seat gets
/// as many turns as any other, give or take one, and whether it was ever drawn takes no storage.
abstract contract ModelTransmission is AddWorker {
    event Posted(uint256 indexed task, uint256 seat, bytes32 file, bytes32 digest);

    error NotSeller();
    error NotDrawn();
    error AlreadyPosted();
    error WrongRound(uint256 round);

    /// @notice Posts the caller's update. The last one due closes the round.
    /// @param task The task's number.
    /// @param round The round that the update is for, so that a late transaction cannot land in the next.
    /// @param file The encrypted update on IPFS.
    /// @param digest SHA-256 of the update before encryption.
    function post(uint256 task, uint256 round, bytes32 file, bytes32 digest) external {
        _expect(task, Phase.Training);
        Progress storage progress = _progress[task];
        Seat storage seat = _seats[task][msg.sender];
        if (round != progress.round) revert WrongRound(progress.round);
        if (seat.number == 0) revert NotSeller();
        if (seat.lastPosted == round) revert AlreadyPosted();

        // Counts stay at or under MAX_SELLERS, and the seat's number is not zero.
        unchecked {
            uint256 index = seat.number - 1;
            (uint256 seats, uint256 perRound) = (progress.seats, progress.perRound);
            if ((index + seats - progress.firstDrawn) % seats >= perRound) revert NotDrawn();

            uint16 posted = progress.posted + 1;
            bytes11 history = _extended(progress.history, file, digest);
            uint40 closesAt = posted == perRound ? uint40(block.timestamp) : progress.closesAt;
            (progress.posted, progress.history, progress.closesAt) = (posted, history, closesAt);
            seat.lastPosted = uint16(round);
            emit Posted(task, index, file, digest);
        }
    }
}
