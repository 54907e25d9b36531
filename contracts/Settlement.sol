// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Aggregation} from "./Aggregation.sol";
import {Digests} from "./Digests.sol";
import {Lists} from "./Lists.sol";
import {PayChannel} from "./PayChannel.sol";
import {Status} from "./Status.sol";
import {Member, Phase, Seat, Stage, Terms} from "./Types.sol";

/// @title Price, refunds, fees and time-outs
/// @notice Closing a task moves all of its money into one pool of the channel, which lists the seats in order, then
/// the committee, then the buyer. The buyer gets what nobody else is owed, so no rounding strands a token.
/// @dev Unchecked sums and products cannot overflow: an amount has 128 bits, a count 16 and a seat's points 24.
abstract contract Settlement is Aggregation {
    struct Payout {
        address[] payees;
        uint256[] amounts;
    }

    /// @notice Where closed tasks are paid out.
    PayChannel public immutable CHANNEL;

    /// @notice A task closed before it opened.
    event Cancelled(uint256 indexed task);
    /// @notice A task closed, and the sellers' points earned this much of its budget.
    event Settled(uint256 indexed task, uint256 earned);

    /// @notice The list is not every seller in the order of joining.
    error WrongSellers();
    /// @notice The score or the points are not those of the last decision.
    error NotTheLastDecision();

    constructor(PayChannel channel) {
        CHANNEL = channel;
    }

    /// @notice Returns everything to everyone. The buyer may until the task opens; anyone may once it has failed to.
    /// @param terms The task's terms.
    /// @param sellers Every seller, in the order of joining.
    function cancel(Terms calldata terms, address[] calldata sellers) external {
        uint256 task = taskOf(terms);
        (Task storage stored, Phase phase) = (_tasks[task], phaseOf(task));
        if (stored.status.round() != 0 || stored.status.isAt(Stage.Closed)) revert WrongPhase(phase);
        if (phase != Phase.Failed && phase != Phase.Overdue && msg.sender != terms.buyer) revert NotBuyer(terms.buyer);

        Payout memory payout = _newPayout(stored, terms, sellers);
        _returnStakes(payout, stored, sellers, terms.stake, 0);
        _payMembers(payout, stored, terms, 0, 0);
        emit Cancelled(task);
        _close(payout, task, terms, _budget(stored, terms));
    }

    /// @notice Pays by the last decision. Anyone may, once the task has finished or a decision is overdue.
    /// @param terms The task's terms.
    /// @param sellers Every seller, in the order of joining.
    /// @param best The last decision's best score.
    /// @param points The last decision's points.
    function settle(Terms calldata terms, address[] calldata sellers, int72 best, bytes calldata points) external {
        uint256 task = taskOf(terms);
        (Task storage stored, Phase phase) = (_tasks[task], phaseOf(task));
        (uint256 round, bool unfinished) = (stored.status.round(), phase != Phase.Finished);
        if (round == 0 || (unfinished && phase != Phase.Overdue)) revert WrongPhase(phase);
        if (Digests.ofOutcome(best, points) != stored.decision.outcome) revert NotTheLastDecision();

        Payout memory payout = _newPayout(stored, terms, sellers);
        uint256 decided = round - 1;
        _returnStakes(payout, stored, sellers, terms.stake, unfinished ? round : decided);
        bool bondsAtRisk = unfinished && stored.status.posted() != 0;
        uint256 forfeited = _payMembers(payout, stored, terms, decided, bondsAtRisk ? round : 0);
        if (forfeited != 0) _compensatePostersDown(payout, stored, sellers, forfeited);
        uint128 budget = _budget(stored, terms);
        uint256 price = priceDown(terms, budget, stored.goal.baseline, best);
        emit Settled(task, _payPointsDown(payout.amounts, sellers.length, points, price));
        _close(payout, task, terms, budget);
    }

    /// @notice What a score costs the buyer, rounded down, provided that some seat has points.
    /// @param terms Any terms; only the target, the least gain and the guaranteed part are read.
    /// @param budget The budget, top-ups included.
    /// @param baseline The opening decision's score.
    /// @param best The score to be priced.
    /// @return The price in the token's base units.
    function priceDown(Terms calldata terms, uint128 budget, int72 baseline, int72 best) public pure returns (uint256) {
        int256 gain = int256(best) - baseline;
        int256 span = int256(terms.target) - baseline;
        if (gain < int256(uint256(terms.leastGain))) return 0;
        if (gain >= span) return budget;
        uint256 guaranteed = terms.guaranteed;
        uint256 part = guaranteed * uint256(span) + (BASIS_POINTS - guaranteed) * uint256(gain);
        return (budget * part) / (BASIS_POINTS * uint256(span));
    }

    /// @dev Lists the buyer, for the rest, and hands all of the task's money to the channel.
    function _close(Payout memory payout, uint256 task, Terms calldata terms, uint256 budget) private {
        _checkNoDepositUnderWay();
        Status status = _tasks[task].status;
        uint256[] memory amounts = payout.amounts;
        (uint256 buyer, uint256 escrow, uint256 owed) = (amounts.length - 1, budget, 0);
        unchecked {
            escrow += uint256(terms.fee) * terms.rounds;
            escrow += terms.stake * status.seats() + terms.bond * status.members();
            for (uint256 i = 0; i < buyer; ++i) owed += amounts[i];
        }
        (payout.payees[buyer], amounts[buyer]) = (terms.buyer, escrow - owed);
        _tasks[task].status = status.withStage(Stage.Closed);

        SafeERC20.forceApprove(terms.token, address(CHANNEL), escrow);
        CHANNEL.openPool(task, terms.token, payout.payees, amounts);
    }

    /// @dev Lists the committee. Members that accepted share the fees evenly, and get their bond back unless they last
    /// voted before `dueRound`.
    function _payMembers(
        Payout memory payout,
        Task storage stored,
        Terms calldata terms,
        uint256 decidedRounds,
        uint256 dueRound
    ) private returns (uint256 forfeited) {
        address[] calldata committee = terms.committee;
        (Status status, uint256 bond) = (stored.status, terms.bond);
        (uint256 seats, uint256 members) = (status.seats(), status.members());
        unchecked {
            uint256 fee = members == 0 ? 0 : (terms.fee * decidedRounds) / members;
            for (uint256 i = 0; i < committee.length; ++i) {
                address account = Lists.at(committee, i);
                payout.payees[seats + i] = account;
                Member storage member = stored.members[account];
                if (member.bit == 0) continue;
                uint256 lost = member.lastVoted < dueRound ? bond : 0;
                delete stored.members[account]; // nothing reads it again, and a freed slot refunds gas
                payout.amounts[seats + i] = fee + bond - lost;
                forfeited += lost;
            }
        }
    }

    function _newPayout(
        Task storage stored,
        Terms calldata terms,
        address[] calldata sellers
    ) private view returns (Payout memory) {
        if (sellers.length != stored.status.seats()) revert WrongSellers();
        uint256 size = sellers.length + terms.committee.length + 1;
        return Payout(new address[](size), new uint256[](size));
    }

    /// @dev Lists the seats. A stake is lost only by a seat that was drawn in a closed round and posted in none.
    function _returnStakes(
        Payout memory payout,
        Task storage stored,
        address[] calldata sellers,
        uint256 stake,
        uint256 closedRounds
    ) private view {
        Status status = stored.status;
        unchecked {
            uint256 turns = closedRounds * status.perRound();
            // The draw has moved on by `perRound` after each decided round: this many seats take it back to its start.
            uint256 rewind = turns == 0 ? 0 : (status.round() - 1) * status.perRound();
            uint256 offset = sellers.length + rewind - status.firstDrawn();
            for (uint256 i = 0; i < sellers.length; ++i) {
                Seat storage seat = stored.seats[Lists.at(sellers, i)];
                if (seat.number != i + 1) revert WrongSellers();
                payout.payees[i] = seat.payee;
                if (stake == 0) continue;
                if (seat.lastPosted != 0 || (i + offset) % sellers.length >= turns) payout.amounts[i] = stake;
            }
        }
    }

    function _compensatePostersDown(
        Payout memory payout,
        Task storage stored,
        address[] calldata sellers,
        uint256 forfeited
    ) private view {
        (uint256 round, uint256 share) = (stored.status.round(), forfeited / stored.status.posted());
        for (uint256 i = 0; i < sellers.length; ++i) {
            if (stored.seats[Lists.at(sellers, i)].lastPosted == round) payout.amounts[i] += share;
        }
    }

    /// @dev An entry past the seats counts in the total and pays nobody. The opening decision has no entries.
    function _payPointsDown(
        uint256[] memory amounts,
        uint256 seats,
        bytes calldata points,
        uint256 price
    ) private pure returns (uint256 earned) {
        uint256 entries = points.length / Lists.POINT_BYTES;
        uint256 total = 0;
        unchecked {
            for (uint256 i = 0; i < entries; ++i) total += Lists.pointsOf(points, i);
            if (total == 0) return 0;
            for (uint256 i = 0; i < seats; ++i) {
                uint256 pay = (price * Lists.pointsOf(points, i)) / total;
                amounts[i] += pay;
                earned += pay;
            }
        }
    }
}
