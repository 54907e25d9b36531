// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {Phase, Progress, Stage} from "./Types.sol";

/// @notice A task's `Progress` as one word, its first field in the lowest bits.
/// @dev A struct in storage would be read and written field by field, at a cost in every post and vote.
type Status is uint256;

using Statuses for Status global;

/// @title The fields of a `Status`, and the phase that follows from them
/// @notice Each `with` function returns a changed copy, and expects a value that fits its field.
library Statuses {
    uint256 private constant ROUND = 8; // where each field starts, in bits
    uint256 private constant CLOSES_AT = 24;
    uint256 private constant DECIDE_TIME = 64;
    uint256 private constant SEATS = 88;
    uint256 private constant PER_ROUND = 104;
    uint256 private constant FIRST_DRAWN = 120;
    uint256 private constant POSTED = 136;
    uint256 private constant MEMBERS = 152;
    uint256 private constant QUORUM = 160; // the history takes the highest 88

    /// @dev The phase at this block's time.
    function phase(Status self) internal view returns (Phase) {
        if (self.isAt(Stage.Short)) return self.isOpen() ? Phase.Enrolling : Phase.Failed;
        if (self.isAt(Stage.Running)) {
            if (self.isOpen()) return self.round() == 0 ? Phase.Enrolling : Phase.Training;
            return self.isDue() ? Phase.Deciding : Phase.Overdue;
        }
        if (self.isAt(Stage.Finished)) return Phase.Finished;
        return self.isAt(Stage.Closed) ? Phase.Closed : Phase.Absent;
    }

    /// @dev Whether enrolment or the round has yet to close.
    function isOpen(Status self) internal view returns (bool) {
        return block.timestamp < self.closesAt();
    }

    /// @dev Whether it has closed, and the time to decide is not over. Before it closes, the difference wraps round.
    function isDue(Status self) internal view returns (bool) {
        unchecked {
            return block.timestamp - self.closesAt() <= self.decideTime();
        }
    }

    function isAt(Status self, Stage stage) internal pure returns (bool) {
        return uint8(Status.unwrap(self)) == uint8(stage);
    }

    function round(Status self) internal pure returns (uint256) {
        return uint16(Status.unwrap(self) >> ROUND);
    }

    function closesAt(Status self) internal pure returns (uint256) {
        return uint40(Status.unwrap(self) >> CLOSES_AT);
    }

    function decideTime(Status self) internal pure returns (uint256) {
        return uint24(Status.unwrap(self) >> DECIDE_TIME);
    }

    function seats(Status self) internal pure returns (uint256) {
        return uint16(Status.unwrap(self) >> SEATS);
    }

    function perRound(Status self) internal pure returns (uint256) {
        return uint16(Status.unwrap(self) >> PER_ROUND);
    }

    function firstDrawn(Status self) internal pure returns (uint256) {
        return uint16(Status.unwrap(self) >> FIRST_DRAWN);
    }

    function posted(Status self) internal pure returns (uint256) {
        return uint16(Status.unwrap(self) >> POSTED);
    }

    function members(Status self) internal pure returns (uint256) {
        return uint8(Status.unwrap(self) >> MEMBERS);
    }

    function quorum(Status self) internal pure returns (uint256) {
        return uint8(Status.unwrap(self) >> QUORUM);
    }

    function history(Status self) internal pure returns (bytes11) {
        return bytes11(bytes32(Status.unwrap(self)));
    }

    /// @dev The status of a task just published.
    function starting(uint40 deadline, uint24 toDecide, uint16 drawn, uint8 votes) internal pure returns (Status) {
        uint256 times = (uint256(deadline) << CLOSES_AT) | (uint256(toDecide) << DECIDE_TIME);
        return Status.wrap(uint8(Stage.Short) | times | (uint256(drawn) << PER_ROUND) | (uint256(votes) << QUORUM));
    }

    function withStage(Status self, Stage value) internal pure returns (Status) {
        return _with(self, 0, type(uint8).max, uint8(value));
    }

    function withRound(Status self, uint256 value) internal pure returns (Status) {
        return _with(self, ROUND, type(uint16).max, value);
    }

    function withClosesAt(Status self, uint256 value) internal pure returns (Status) {
        return _with(self, CLOSES_AT, type(uint40).max, value);
    }

    function withSeats(Status self, uint256 value) internal pure returns (Status) {
        return _with(self, SEATS, type(uint16).max, value);
    }

    function withPerRound(Status self, uint256 value) internal pure returns (Status) {
        return _with(self, PER_ROUND, type(uint16).max, value);
    }

    function withFirstDrawn(Status self, uint256 value) internal pure returns (Status) {
        return _with(self, FIRST_DRAWN, type(uint16).max, value);
    }

    function withPosted(Status self, uint256 value) internal pure returns (Status) {
        return _with(self, POSTED, type(uint16).max, value);
    }

    function withMembers(Status self, uint256 value) internal pure returns (Status) {
        return _with(self, MEMBERS, type(uint8).max, value);
    }

    function withHistory(Status self, bytes11 value) internal pure returns (Status) {
        return Status.wrap(uint168(Status.unwrap(self)) | uint256(bytes32(value)));
    }

    function unpacked(Status self) internal pure returns (Progress memory progress) {
        (progress.stage, progress.round) = (Stage(uint8(Status.unwrap(self))), uint16(self.round()));
        (progress.closesAt, progress.decideTime) = (uint40(self.closesAt()), uint24(self.decideTime()));
        (progress.seats, progress.perRound) = (uint16(self.seats()), uint16(self.perRound()));
        (progress.firstDrawn, progress.posted) = (uint16(self.firstDrawn()), uint16(self.posted()));
        (progress.members, progress.quorum) = (uint8(self.members()), uint8(self.quorum()));
        progress.history = self.history();
    }

    function _with(Status self, uint256 start, uint256 mask, uint256 value) private pure returns (Status) {
        return Status.wrap((Status.unwrap(self) & ~(mask << start)) | (value << start));
    }
}
