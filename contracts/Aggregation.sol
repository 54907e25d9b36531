// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {Digests} from "./Digests.sol";
import {Lists} from "./Lists.sol";
import {ModelTransmission} from "./ModelTransmission.sol";
import {Status} from "./Status.sol";
import {Decision, Goal, Member, Proposal, Stage} from "./Types.sol";

/// @title Proposals, endorsements and decisions
/// @notice Each member has one proposal at a time and may endorse several. The first with a quorum stands.
/// @dev A proposal's id covers the round's history, so no vote carries over into another round.
abstract contract Aggregation is ModelTransmission {
    /// @notice A member made a proposal and voted for it. This is the only record of the points.
    event Proposed(uint256 indexed task, address member, bytes32 copy, bytes32 report, int72 best, bytes points);
    /// @notice A member voted for `proposer`'s latest proposal.
    event Endorsed(uint256 indexed task, address member, bytes32 copy, address proposer);
    /// @notice The vote just before this event reached the quorum.
    event Decided(uint256 indexed task);

    /// @notice The caller has not accepted this task.
    error NotMember();
    /// @notice The vote is for other posts, or follows another decision.
    error HistoryChanged(bytes11 history);
    /// @notice The points are not three bytes a seat and at most three more, or not empty in the opening decision.
    error WrongPointsLength(uint256 expected);
    /// @notice That is not the proposer's latest proposal.
    error NoSuchProposal();
    /// @notice The caller has voted for this proposal.
    error AlreadyVoted();

    /// @notice Proposes the round's decision and votes for it. It replaces the caller's earlier proposal.
    /// @param task The task's number.
    /// @param proposal What to decide.
    /// @param copy The caller's own copy of the report and the models, on IPFS.
    function propose(uint256 task, Proposal calldata proposal, bytes32 copy) external {
        Task storage stored = _tasks[task];
        (Status status, Member storage member) = (stored.status, stored.members[msg.sender]);
        (uint16 voter, int72 best, bytes calldata points) = (member.bit, proposal.best, proposal.points);
        bytes27 outcome = Digests.ofOutcome(best, points);
        bytes25 id = _checkVote(status, voter, proposal, outcome);
        uint256 length = status.round() == 0 ? 0 : Lists.POINT_BYTES * status.seats();
        if (points.length != length && (length == 0 || points.length != length + Lists.POINT_BYTES)) {
            revert WrongPointsLength(length);
        }
        if (member.proposal == id) revert AlreadyVoted();

        (member.proposal, member.backers, member.lastVoted) = (id, voter, uint16(status.round()));
        emit Proposed(task, msg.sender, copy, proposal.report, best, points);
        if (status.quorum() == 1) _decide(task, stored, status, id, outcome, best);
    }

    /// @notice Votes for another member's proposal.
    /// @param task The task's number.
    /// @param proposal The whole proposal, so that the vote cannot count for another.
    /// @param copy The caller's own copy of the report and the models, on IPFS.
    /// @param proposer Who proposed it.
    function endorse(uint256 task, Proposal calldata proposal, bytes32 copy, address proposer) external {
        Task storage stored = _tasks[task];
        (Status status, Member storage author) = (stored.status, stored.members[proposer]);
        (uint16 voter, int72 best) = (stored.members[msg.sender].bit, proposal.best);
        bytes27 outcome = Digests.ofOutcome(best, proposal.points);
        bytes25 id = _checkVote(status, voter, proposal, outcome);
        if (author.proposal != id) revert NoSuchProposal();
        if (author.backers & voter != 0) revert AlreadyVoted();

        uint16 backers = author.backers | voter;
        emit Endorsed(task, msg.sender, copy, proposer);
        if (_count(backers) < status.quorum()) {
            (author.backers, stored.members[msg.sender].lastVoted) = (backers, uint16(status.round()));
        } else {
            _decide(task, stored, status, id, outcome, best);
        }
    }

    /// @notice A task's last decision.
    /// @param task The task's number.
    /// @return outcome The hash of its best score and points.
    /// @return decidedIn The block of its `Decided` event, or zero if there is none.
    function decisionOf(uint256 task) external view returns (bytes27 outcome, uint40 decidedIn) {
        Decision storage decision = _tasks[task].decision;
        return (decision.outcome, decision.decidedIn);
    }

    /// @dev Records the decision, and starts the next round or finishes the task.
    function _decide(
        uint256 task,
        Task storage stored,
        Status status,
        bytes25 id,
        bytes27 outcome,
        int72 best
    ) private {
        Goal storage goal = stored.goal;
        // Rounds stay under their field's limit, seats under MAX_SELLERS, and scores are widened first.
        unchecked {
            uint256 firstDrawn = status.firstDrawn() + status.perRound();
            status = status.withClosesAt(block.timestamp + goal.roundTime);
            if (status.round() != 0) {
                bool met = best >= goal.target && int256(best) - goal.baseline >= int256(uint256(goal.leastGain));
                if (met || status.round() >= goal.rounds) status = status.withStage(Stage.Finished);
            } else {
                (firstDrawn, goal.baseline) = (uint200(id), best);
                if (status.perRound() > status.seats()) status = status.withPerRound(status.seats());
            }
            status = status.withRound(status.round() + 1).withFirstDrawn(firstDrawn % status.seats());
        }
        stored.status = status.withPosted(0).withHistory(bytes11(id));
        (stored.decision.outcome, stored.decision.decidedIn) = (outcome, uint40(block.number));
        emit Decided(task);
    }

    /// @dev Checks what both kinds of vote need, and gives the proposal's id.
    function _checkVote(
        Status status,
        uint16 voter,
        Proposal calldata proposal,
        bytes27 outcome
    ) private view returns (bytes25) {
        // The phase must be Deciding; working it out in full would cost more gas.
        if (!status.isAt(Stage.Running) || !status.isDue()) revert WrongPhase(status.phase());
        if (proposal.history != status.history()) revert HistoryChanged(status.history());
        if (voter == 0) revert NotMember();
        return Digests.ofProposal(status.history(), proposal.report, outcome);
    }

    function _count(uint256 members) private pure returns (uint256 count) {
        // Each pass clears the lowest bit of a set that is not empty.
        unchecked {
            for (; members != 0; members &= members - 1) ++count;
        }
    }
}
