// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Aggregation} from "./Aggregation.sol";
import {PayChannel} from "./PayChannel.sol";
import {Phase, Progress, Stage, Terms} from "./Types.sol";

/// @title Price, refunds, fees and time-outs
/// @dev Closing a task moves all of its money into one pool of the channel, which lists the seats in order, then the
/// committee, then the buyer. The buyer gets what nobody else is owed, so no rounding strands a token.
abstract contract Settlement is Aggregation {
    struct Payout {
        address[] payees;
        uint256[] amounts;
    }

    /// @notice Where closed tasks are paid out.
    PayChannel public immutable CHANNEL;

    event Cancelled(uint256 indexed task);
    event Settled(uint256 indexed task, uint256 earned);

    error WrongSellers();
    error NotTheLastDecision();

    constructor(PayChannel channel) {
        CHANNEL = channel;
    }

    /// @notice Returns everything to everyone. The buyer may until the task opens; anyone may once it has failed to.
    /// @param terms The task's terms.
    /// @param sellers Every seller, in the order of joining.
    function cancel(Terms calldata terms, address[] calldata sellers) external {
        uint256 task = taskOf(terms);
        Phase phase = phaseOf(task);
        if (_progress[task].round != 0 || phase == Phase.Closed) revert WrongPhase(phase);
        if (phase != Phase.Failed && phase != Phase.Overdue && msg.sender != terms.buyer) revert NotBuyer(terms.buyer);

        Payout memory payout = _newPayout(task, terms, sellers);
        _returnStakes(payout, task, terms, sellers, 0);
        _payMembers(payout, task, terms, 0, type(uint16).max);
        emit Cancelled(task);
        _close(payout, task, terms);
    }

    /// @notice Pays by the last decision. Anyone may, once the task has finished or a decision is overdue.
    /// @param terms The task's terms.
    /// @param sellers Every seller, in the order of joining.
    /// @param best The last decision's best score.
    /// @param points The last decision's points.
    function settle(Terms calldata terms, address[] calldata sellers, int72 best, bytes calldata points) external {
        uint256 task = taskOf(terms);
        Phase phase = phaseOf(task);
        uint256 round = _progress[task].round;
        if (round == 0 || (phase != Phase.Finished && phase != Phase.Overdue)) revert WrongPhase(phase);
        if (_outcome(best, points) != decisionOf[task].outcome) revert NotTheLastDecision();

        Payout memory payout = _newPayout(task, terms, sellers);
        bool overdue = phase == Phase.Overdue;
        _returnStakes(payout, task, terms, sellers, overdue ? round : round - 1);
        uint16 keepBond = overdue && _progress[task].posted != 0 ? _voters(task, terms) : type(uint16).max;
        uint256 forfeited = _payMembers(payout, task, terms, round - 1, keepBond);
        if (forfeited != 0) _compensatePosters(payout, task, sellers, forfeited);
        uint256 price = priceDown(terms, _budget(task, terms), _goals[task].baseline, best);
        emit Settled(task, _payPointsDown(payout, points, price));
        _close(payout, task, terms);
    }

    /// @notice What a score costs the buyer, rounded down, provided that some seat has points.
    function priceDown(Terms calldata terms, uint128 budget, int72 baseline, int72 best) public pure returns (uint256) {
        int256 gain = int256(best) - baseline;
        if (gain < int256(uint256(terms.leastGain))) return 0;
        if (best >= terms.target) return budget;
        uint256 span = uint256(int256(terms.target) - baseline);
        uint256 part = terms.guaranteed * span + (BASIS_POINTS - terms.guaranteed) * uint256(gain);
        return (budget * part) / (BASIS_POINTS * span);
    }

    function _close(Payout memory payout, uint256 task, Terms calldata terms) private nonReentrant {
        Progress storage progress = _progress[task];
        uint256 escrow = _budget(task, terms) + uint256(terms.fee) * terms.rounds;
        escrow += uint256(terms.stake) * progress.seats + uint256(terms.bond) * progress.members;
        uint256 buyer = payout.payees.length - 1;
        uint256 rest = escrow;
        for (uint256 i = 0; i < buyer; ++i) rest -= payout.amounts[i];
        (payout.payees[buyer], payout.amounts[buyer]) = (terms.buyer, rest);
        progress.stage = Stage.Closed;

        SafeERC20.forceApprove(terms.token, address(CHANNEL), escrow);
        CHANNEL.openPool(task, terms.token, payout.payees, payout.amounts);
    }

    function _newPayout(
        uint256 task,
        Terms calldata terms,
        address[] calldata sellers
    ) private view returns (Payout memory) {
        if (sellers.length != _progress[task].seats) revert WrongSellers();
        uint256 size = sellers.length + terms.committee.length + 1;
        return Payout(new address[](size), new uint256[](size));
    }

    /// @dev A stake is lost only by a seat that was drawn in a closed round and posted in none.
    function _returnStakes(
        Payout memory payout,
        uint256 task,
        Terms calldata terms,
        address[] calldata sellers,
        uint256 closedRounds
    ) private view {
        Progress storage progress = _progress[task];
        uint256 turns = closedRounds * progress.perRound;
        // The draw has moved on by `perRound` after each decided round: this many seats take it back to its start.
        uint256 rewind = turns == 0 ? 0 : uint256(progress.round - 1) * progress.perRound;
        uint256 offset = sellers.length + rewind - progress.firstDrawn;
        uint256 stake = terms.stake;
        for (uint256 i = 0; i < sellers.length; ++i) {
            Seat storage seat = _seats[task][sellers[i]];
            if (seat.number != i + 1) revert WrongSellers();
            payout.payees[i] = seat.payee;
            if (seat.lastPosted != 0 || (i + offset) % sellers.length >= turns) payout.amounts[i] = stake;
        }
    }

    /// @dev Members that accepted share the fees evenly, and those in `keepBond` get their bond back.
    function _payMembers(
        Payout memory payout,
        uint256 task,
        Terms calldata terms,
        uint256 decidedRounds,
        uint16 keepBond
    ) private view returns (uint256 forfeited) {
        Progress storage progress = _progress[task];
        address[] calldata committee = terms.committee;
        for (uint256 i = 0; i < committee.length; ++i) {
            uint256 place = progress.seats + i;
            payout.payees[place] = committee[i];
            uint16 member = _bit(_members[task][committee[i]].number);
            if (member == 0) continue;
            payout.amounts[place] = (terms.fee * decidedRounds) / progress.members;
            if (keepBond & member != 0) payout.amounts[place] += terms.bond;
            else forfeited += terms.bond;
        }
    }

    function _compensatePosters(
        Payout memory payout,
        uint256 task,
        address[] calldata sellers,
        uint256 forfeited
    ) private view {
        Progress storage progress = _progress[task];
        for (uint256 i = 0; i < sellers.length; ++i) {
            if (_seats[task][sellers[i]].lastPosted == progress.round) payout.amounts[i] += forfeited / progress.posted;
        }
    }

    /// @dev The members that cast any vote in the current round.
    function _voters(uint256 task, Terms calldata terms) private view returns (uint16 voters) {
        for (uint256 i = 0; i < terms.committee.length; ++i) {
            Member storage member = _members[task][terms.committee[i]];
            if (member.round == _progress[task].round) voters |= member.voters;
        }
    }

    function _payPointsDown(
        Payout memory payout,
        bytes calldata points,
        uint256 price
    ) private pure returns (uint256 earned) {
        uint256 seats = points.length / POINT_BYTES;
        uint256 total = 0;
        for (uint256 i = 0; i < seats; ++i) total += _pointsOf(points, i);
        if (total == 0) return 0;
        for (uint256 i = 0; i < seats; ++i) {
            uint256 pay = (price * _pointsOf(points, i)) / total;
            payout.amounts[i] += pay;
            earned += pay;
        }
    }

    function _pointsOf(bytes calldata points, uint256 seat) private pure returns (uint256) {
        return uint24(bytes3(points[POINT_BYTES * seat:]));
    }
}
