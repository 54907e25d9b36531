// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {Deposits} from "./Deposits.sol";
import {Goal, Phase, Progress, Stage, Terms} from "./Types.sol";

/// @title Aggregators and their keys; tasks, terms and deposits
abstract contract Registry is Deposits {
    struct Listing {
        uint40 task;
        bytes27 termsHash;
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
    mapping(uint256 task => uint128) private _raisedBudgets;
    mapping(uint256 task => Progress) internal _progress;
    mapping(uint256 task => Goal) internal _goals;

    event Registered(address indexed aggregator, bytes32 key);
    event Published(uint256 indexed task, Terms terms);
    event ToppedUp(uint256 indexed task, uint128 budget);

    error EmptyKey();
    error NotBuyer(address buyer);
    error AlreadyPublished(uint256 task);
    error UnknownTerms();
    error InvalidPrice();
    error InvalidSchedule();
    error InvalidSeats();
    error InvalidCommittee();
    error BudgetNotRaised(uint128 budget);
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
        uint256 earlier = _listings[msg.sender][terms.salt].task;
        if (earlier != 0) revert AlreadyPublished(earlier);
        _checkTerms(terms);

        task = nextTask++;
        _listings[msg.sender][terms.salt] = Listing(uint40(task), _hash(terms));
        _goals[task] = Goal(terms.roundTime, terms.rounds, terms.target, terms.leastGain, 0);
        Progress storage progress = _progress[task];
        progress.stage = Stage.Short;
        progress.closesAt = uint40(block.timestamp) + terms.enrolTime;
        progress.decideTime = terms.decideTime;
        progress.perRound = terms.perRound;
        progress.quorum = terms.quorum;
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
        uint128 current = _budget(task, terms);
        if (budget <= current) revert BudgetNotRaised(current);

        _raisedBudgets[task] = budget;
        emit ToppedUp(task, budget);

        _deposit(terms.token, budget - current);
    }

    /// @notice A task's budget, top-ups included.
    function budgetOf(Terms calldata terms) external view returns (uint128) {
        return _budget(taskOf(terms), terms);
    }

    /// @notice A task's round, deadline and counts.
    function progressOf(uint256 task) external view returns (Progress memory) {
        return _progress[task];
    }

    /// @notice The number of the task with exactly these terms.
    function taskOf(Terms calldata terms) public view returns (uint256) {
        Listing storage listing = _listings[terms.buyer][terms.salt];
        if (listing.termsHash != _hash(terms)) revert UnknownTerms();
        return listing.task;
    }

    /// @notice Where a task stands at this block's time.
    function phaseOf(uint256 task) public view returns (Phase) {
        Progress storage progress = _progress[task];
        (Stage stage, uint256 closesAt) = (progress.stage, progress.closesAt);
        if (stage == Stage.Running) {
            if (block.timestamp < closesAt) return progress.round == 0 ? Phase.Enrolling : Phase.Training;
            return block.timestamp > closesAt + progress.decideTime ? Phase.Overdue : Phase.Deciding;
        }
        if (stage == Stage.Short) return block.timestamp < closesAt ? Phase.Enrolling : Phase.Failed;
        if (stage == Stage.Finished) return Phase.Finished;
        return stage == Stage.Closed ? Phase.Closed : Phase.Absent;
    }

    function _expect(uint256 task, Phase expected) internal view {
        Phase phase = phaseOf(task);
        if (phase != expected) revert WrongPhase(phase);
    }

    function _budget(uint256 task, Terms calldata terms) internal view returns (uint128) {
        uint128 raised = _raisedBudgets[task];
        return raised == 0 ? terms.budget : raised;
    }

    function _hash(Terms calldata terms) private pure returns (bytes27) {
        return bytes27(keccak256(abi.encode(terms)));
    }

    function _checkTerms(Terms calldata terms) private pure {
        if (terms.budget == 0 || terms.leastGain == 0 || terms.guaranteed > BASIS_POINTS) revert InvalidPrice();
        if (terms.rounds == 0 || terms.rounds == type(uint16).max) revert InvalidSchedule();
        if (terms.enrolTime == 0 || terms.roundTime == 0 || terms.decideTime == 0) revert InvalidSchedule();
        if (terms.minSellers == 0 || terms.minSellers > terms.maxSellers) revert InvalidSeats();
        if (terms.maxSellers > MAX_SELLERS || terms.perRound == 0 || terms.perRound > terms.maxSellers) {
            revert InvalidSeats();
        }

        uint256 size = terms.committee.length;
        if (size > MAX_COMMITTEE || terms.quorum > size || terms.quorum <= size / 2) revert InvalidCommittee();
        address previous = address(0);
        for (uint256 i = 0; i < size; ++i) {
            if (terms.committee[i] <= previous) revert InvalidCommittee();
            previous = terms.committee[i];
        }
    }
}
