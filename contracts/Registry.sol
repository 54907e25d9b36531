// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {Deposits} from "./Deposits.sol";
import {Digests} from "./Digests.sol";
import {Status, Statuses} from "./Status.sol";
import {Decision, Goal, Member, Phase, Progress, Seat, Terms} from "./Types.sol";

/// @title Aggregators and their keys; tasks, terms and deposits
/// @notice A buyer publishes a task here, and its escrow stays here until the task closes.
abstract contract Registry is Deposits {
    struct Listing {
        uint40 task;
        bytes27 termsHash;
    }

    /// @dev All that is stored under a task's number.
    struct Task {
        Status status;
        Goal goal;
        Decision decision;
        uint128 raisedBudget; // zero until a top-up
        mapping(address seller => Seat) seats;
        mapping(address member => Member) members;
    }

    /// @notice The version of this interface and of the files that it names.
    uint256 public constant VERSION = 1;
    uint256 internal constant MAX_SELLERS = 1000;
    uint256 internal constant MAX_COMMITTEE = 16;
    uint256 internal constant BASIS_POINTS = 10_000;

    /// @notice The block from which a reader of events starts.
    uint256 public immutable DEPLOYED_IN = block.number;

    /// @notice The number that the next task gets.
    uint40 public nextTask = 1;

    mapping(address buyer => mapping(uint64 salt => Listing)) private _listings;
    mapping(uint256 task => Task) internal _tasks;

    /// @notice An aggregator announced the key that replaces any earlier one.
    event Registered(address indexed aggregator, bytes32 key);
    /// @notice A task began. This is the only record of its terms.
    event Published(uint256 indexed task, Terms terms);
    /// @notice A task's budget rose to a new total.
    event ToppedUp(uint256 indexed task, uint128 budget);

    /// @notice The encryption key is zero.
    error EmptyKey();
    /// @notice Only the buyer may do this, at least for now.
    error NotBuyer(address buyer);
    /// @notice The buyer has used this salt before.
    error AlreadyPublished(uint256 task);
    /// @notice No task has exactly these terms.
    error UnknownTerms();
    /// @notice The budget or the least gain is zero, or more than the whole budget is guaranteed.
    error InvalidPrice();
    /// @notice A time is zero, or the rounds are not 1 to 65,534.
    error InvalidSchedule();
    /// @notice The least sellers or those drawn are not 1 to the most sellers, or the most are over 1,000.
    error InvalidSeats();
    /// @notice The committee is not 1 to 16 addresses in ascending order, or the quorum is no majority of it.
    error InvalidCommittee();
    /// @notice The budget is that large already.
    error BudgetNotRaised(uint128 budget);
    /// @notice This cannot be done in the task's present phase.
    error WrongPhase(Phase phase);

    /// @notice Announces the caller as an aggregator. Only readers of events need the key, so it is not stored.
    /// @param key The X25519 key to which buyers and sellers encrypt.
    function register(bytes32 key) external {
        if (key == 0) revert EmptyKey();
        emit Registered(msg.sender, key);
    }

    /// @notice Escrows the budget and the fee of every round, and starts enrolment.
    /// @param terms The offer. Each of a buyer's salts works once, so a repeat moves no money.
    /// @return task The task's number.
    function publish(Terms calldata terms) external returns (uint256 task) {
        if (msg.sender != terms.buyer) revert NotBuyer(terms.buyer);
        Listing storage listing = _listings[msg.sender][terms.salt];
        if (listing.task != 0) revert AlreadyPublished(listing.task);
        _checkTerms(terms);

        task = nextTask++;
        (listing.task, listing.termsHash) = (uint40(task), Digests.ofTerms(terms));
        Task storage stored = _tasks[task];
        uint40 closesAt = uint40(block.timestamp) + terms.enrolTime;
        stored.status = Statuses.starting(closesAt, terms.decideTime, terms.perRound, terms.quorum);
        stored.goal = Goal(terms.roundTime, terms.rounds, terms.target, terms.leastGain, 0);
        emit Published(task, terms);

        _deposit(terms.token, terms.budget + uint256(terms.fee) * terms.rounds);
    }

    /// @notice Raises the budget of a task that is still under way.
    /// @param terms The task's terms.
    /// @param budget The new total, so that a repeat moves no money.
    function topUp(Terms calldata terms, uint128 budget) external {
        uint256 task = taskOf(terms);
        if (msg.sender != terms.buyer) revert NotBuyer(terms.buyer);
        Phase phase = phaseOf(task);
        if (phase != Phase.Enrolling && phase != Phase.Training && phase != Phase.Deciding) revert WrongPhase(phase);
        uint128 current = _budget(_tasks[task], terms);
        if (budget <= current) revert BudgetNotRaised(current);

        _tasks[task].raisedBudget = budget;
        emit ToppedUp(task, budget);

        _deposit(terms.token, budget - current);
    }

    /// @notice A task's budget, top-ups included.
    /// @param terms The task's terms.
    /// @return The budget in the token's base units.
    function budgetOf(Terms calldata terms) external view returns (uint128) {
        return _budget(_tasks[taskOf(terms)], terms);
    }

    /// @notice A task's round, deadline and counts.
    /// @param task The task's number.
    /// @return Its progress, all zero if there is no such task.
    function progressOf(uint256 task) external view returns (Progress memory) {
        return _tasks[task].status.unpacked();
    }

    /// @notice Finds the task with exactly these terms, or refuses.
    /// @param terms The terms as `Published` gave them.
    /// @return The task's number.
    function taskOf(Terms calldata terms) public view returns (uint256) {
        bytes27 termsHash = Digests.ofTerms(terms);
        Listing storage listing = _listings[terms.buyer][terms.salt];
        if (listing.termsHash != termsHash) revert UnknownTerms();
        return listing.task;
    }

    /// @notice Where a task stands at this block's time.
    /// @param task The task's number.
    /// @return Its phase.
    function phaseOf(uint256 task) public view returns (Phase) {
        return _tasks[task].status.phase();
    }

    function _budget(Task storage stored, Terms calldata terms) internal view returns (uint128) {
        uint128 raised = stored.raisedBudget;
        return raised == 0 ? terms.budget : raised;
    }

    function _checkTerms(Terms calldata terms) private pure {
        if (terms.budget == 0 || terms.leastGain == 0 || terms.guaranteed > BASIS_POINTS) revert InvalidPrice();
        if (terms.rounds == 0 || terms.rounds == type(uint16).max) revert InvalidSchedule();
        if (terms.enrolTime == 0 || terms.roundTime == 0 || terms.decideTime == 0) revert InvalidSchedule();
        (uint256 least, uint256 most, uint256 drawn) = (terms.minSellers, terms.maxSellers, terms.perRound);
        if (least == 0 || least > most || drawn == 0 || drawn > most || most > MAX_SELLERS) revert InvalidSeats();

        address[] calldata committee = terms.committee;
        (uint256 size, uint256 quorum) = (committee.length, terms.quorum);
        if (size > MAX_COMMITTEE || quorum > size || quorum <= size / 2) revert InvalidCommittee();
        address previous = address(0);
        for (uint256 i = 0; i < size; ++i) {
            address member = committee[i];
            if (member <= previous) revert InvalidCommittee();
            previous = member;
        }
    }
}
