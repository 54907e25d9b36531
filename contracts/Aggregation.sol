// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {ModelTransmission} from "./ModelTransmission.sol";
import {Goal, Phase, Progress, Proposal, Stage} from "./Types.sol";

/// @title Proposals, endorsements and decisions
abstract contract Aggregation is ModelTransmission {
    struct Decision {
        bytes27 outcome; // a hash of the best score and the points
        uint40 decidedIn; // the block of the `Decided` event
    }

    uint256 internal constant POINT_BYTES = 3;

    /// @notice A task's last decision.
    mapping(uint256 task => Decision) public decisionOf;

    event Proposed(uint256 indexed task, address member, bytes32 copy, bytes32 report, int72 best, bytes points);
    event Endorsed(uint256 indexed task, address member, bytes32 copy, address proposer);
    event Decided(uint256 indexed task);

    error NotMember();
    error HistoryChanged(bytes11 history);
    error WrongPointsLength(uint256 expected);
    error NoSuchProposal();
    error AlreadyVoted();

    /// @notice Proposes the round's decision and votes for it. It replaces the caller's earlier proposal.
    /// @param task The task's number.
    /// @param proposal What to decide.
    /// @param copy The caller's own copy of the report and the models, on IPFS.
    function propose(uint256 task, Proposal calldata proposal, bytes32 copy) external {
        (uint16 voter, uint16 round) = _checkVote(task, proposal);
        Progress storage progress = _progress[task];
        uint256 length = round == 0 ? 0 : POINT_BYTES * progress.seats;
        if (proposal.points.length != length) revert WrongPointsLength(length);
        (bytes25 id, bytes27 outcome) = _identify(proposal);
        Member storage member = _members[task][msg.sender];
        if (member.proposal == id) revert AlreadyVoted();

        uint16 voters = member.round == round ? member.voters | voter : voter;
        (member.round, member.backers, member.voters, member.proposal) = (round, voter, voters, id);
        emit Proposed(task, msg.sender, copy, proposal.report, proposal.best, proposal.points);
        if (progress.quorum == 1) _decide(task, id, outcome, proposal.best);
    }

    /// @notice Votes for another member's proposal. A member may endorse several; the first with a quorum stands.
    /// @param task The task's number.
    /// @param proposal The whole proposal, so that the vote cannot count for another.
    /// @param copy The caller's own copy of the report and the models, on IPFS.
    /// @param proposer Who proposed it.
    function endorse(uint256 task, Proposal calldata proposal, bytes32 copy, address proposer) external {
        (uint16 voter, uint16 round) = _checkVote(task, proposal);
        (bytes25 id, bytes27 outcome) = _identify(proposal);
        Member storage author = _members[task][proposer];
        if (author.proposal != id || author.round != round) revert NoSuchProposal();
        if (author.backers & voter != 0) revert AlreadyVoted();

        uint16 backers = author.backers | voter;
        emit Endorsed(task, msg.sender, copy, proposer);
        if (_count(backers) < _progress[task].quorum) {
            (author.backers, author.voters) = (backers, author.voters | voter);
        } else {
            _decide(task, id, outcome, proposal.best);
        }
    }

    function _outcome(int72 best, bytes calldata points) internal pure returns (bytes27) {
        return bytes27(keccak256(abi.encodePacked(best, points)));
    }

    function _bit(uint256 memberNumber) internal pure returns (uint16) {
        return uint16((1 << memberNumber) >> 1);
    }

    /// @dev Records the decision, and starts the next round or finishes the task.
    function _decide(uint256 task, bytes25 id, bytes27 outcome, int72 best) private {
        Progress storage progress = _progress[task];
        Goal storage goal = _goals[task];
        (uint16 round, uint16 seats) = (progress.round, progress.seats);
        uint256 firstDrawn = uint200(id);
        Stage stage = Stage.Running;

        // Rounds stay under the type's limit, seats under MAX_SELLERS, and scores are widened first.
        unchecked {
            if (round == 0) {
                goal.baseline = best;
                if (progress.perRound > seats) progress.perRound = seats;
            } else {
                firstDrawn = progress.firstDrawn + progress.perRound;
                bool met = best >= goal.target && int256(best) - goal.baseline >= int256(uint256(goal.leastGain));
                if (met || round == goal.rounds) stage = Stage.Finished;
            }
            (uint40 closesAt, uint16 first) = (uint40(block.timestamp) + goal.roundTime, uint16(firstDrawn % seats));
            (progress.stage, progress.round, progress.closesAt) = (stage, round + 1, closesAt);
            (progress.firstDrawn, progress.posted, progress.history) = (first, 0, bytes11(id));
        }
        decisionOf[task] = Decision(outcome, uint40(block.number));
        emit Decided(task);
    }

    function _checkVote(uint256 task, Proposal calldata proposal) private view returns (uint16 voter, uint16 round) {
        _expect(task, Phase.Deciding);
        Progress storage progress = _progress[task];
        if (proposal.history != progress.history) revert HistoryChanged(progress.history);
        voter = _bit(_members[task][msg.sender].number);
        if (voter == 0) revert NotMember();
        return (voter, progress.round);
    }

    function _identify(Proposal calldata proposal) private pure returns (bytes25 id, bytes27 outcome) {
        outcome = _outcome(proposal.best, proposal.points);
        id = bytes25(keccak256(abi.encode(proposal.history, proposal.report, outcome)));
    }

    function _count(uint256 members) private pure returns (uint256 count) {
        // Each pass clears the lowest bit of a set that is not empty.
        unchecked {
            for (; members != 0; members &= members - 1) ++count;
        }
    }
}
