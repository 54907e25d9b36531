// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";
import {Registry} from "./Registry.sol";
import {Phase, Progress, Stage, Terms} from "./Types.sol";

/// @title Seats: sellers joining, members accepting, stakes and bonds
abstract contract AddWorker is Registry {
    struct Seat {
        uint16 number; // the seat's index plus one, so that zero is no seat
        uint16 lastPosted; // a round, or zero for none
        address payee;
    }

    /// @dev A member and its latest proposal share a slot, which every round reuses. Sets of members are bit sets.
    struct Member {
        uint8 number; // the member's place in the committee plus one, or zero until it accepts
        uint16 round;
        uint16 backers; // who voted for `proposal`
        uint16 voters; // who voted for any of this member's proposals in `round`
        bytes25 proposal;
    }

    mapping(uint256 task => mapping(address seller => Seat)) internal _seats;
    mapping(uint256 task => mapping(address member => Member)) internal _members;

    event Joined(uint256 indexed task, address seller, bytes32 key, address payee);
    event Accepted(uint256 indexed task, address member);

    error NotInCommittee();
    error AlreadyEnrolled();
    error NoSeatLeft();
    error NotAllowed();
    error ConflictOfInterest();

    /// @notice Takes a seller's seat and locks the stake.
    /// @param terms The task's terms.
    /// @param key The X25519 key to which the committee encrypts models.
    /// @param payee Who may claim this seat's pay and stake, or zero for the caller. It cannot change later.
    /// @param proof That the caller is on the allow-list, if the task has one.
    function join(Terms calldata terms, bytes32 key, address payee, bytes32[] calldata proof) external {
        uint256 task = taskOf(terms);
        _expect(task, Phase.Enrolling);
        Progress storage progress = _progress[task];
        if (key == 0) revert EmptyKey();
        if (_seats[task][msg.sender].number != 0) revert AlreadyEnrolled();
        if (progress.seats == terms.maxSellers) revert NoSeatLeft();
        if (msg.sender == terms.buyer || _numberInCommittee(terms) != 0) revert ConflictOfInterest();
        if (terms.allowList != 0) {
            bytes32 leaf = keccak256(abi.encode(msg.sender)); // 32 bytes, so no inner node can pass for one
            if (!MerkleProof.verifyCalldata(proof, terms.allowList, leaf)) revert NotAllowed();
        }

        if (payee == address(0)) payee = msg.sender;
        _seats[task][msg.sender] = Seat(++progress.seats, 0, payee);
        _countEnrolment(progress, terms, key);
        emit Joined(task, msg.sender, key, payee);

        _deposit(terms.token, terms.stake);
    }

    /// @notice Takes the caller's place in the committee and locks the bond.
    /// @param terms The task's terms.
    function accept(Terms calldata terms) external {
        uint256 task = taskOf(terms);
        _expect(task, Phase.Enrolling);
        uint8 number = _numberInCommittee(terms);
        if (number == 0) revert NotInCommittee();
        if (_members[task][msg.sender].number != 0) revert AlreadyEnrolled();

        _members[task][msg.sender].number = number;
        Progress storage progress = _progress[task];
        ++progress.members;
        _countEnrolment(progress, terms, 0);
        emit Accepted(task, msg.sender);

        _deposit(terms.token, terms.bond);
    }

    /// @notice A seller's seat in a task. Its `number` is zero if there is none.
    function seatOf(uint256 task, address seller) external view returns (Seat memory) {
        return _seats[task][seller];
    }

    /// @dev Adds the caller's step to what the next vote is bound to. The hash is short because it only has to tell
    /// apart two histories that a reorganisation could swap.
    function _extended(bytes11 history, bytes32 first, bytes32 second) internal view returns (bytes11) {
        return bytes11(keccak256(abi.encode(history, msg.sender, first, second)));
    }

    /// @dev Enrolment ends early only when nobody is missing. Were a quorum enough, a dishonest member could open the
    /// task before an honest one accepts, and then stall it alone.
    function _countEnrolment(Progress storage progress, Terms calldata terms, bytes32 key) private {
        (uint256 seats, uint256 members) = (progress.seats, progress.members);
        progress.history = _extended(progress.history, key, terms.manifest);
        if (seats >= terms.minSellers && members >= terms.quorum) progress.stage = Stage.Running;
        if (seats == terms.maxSellers && members == terms.committee.length) progress.closesAt = uint40(block.timestamp);
    }

    function _numberInCommittee(Terms calldata terms) private view returns (uint8) {
        address[] calldata committee = terms.committee;
        for (uint256 i = 0; i < committee.length; ++i) {
            if (committee[i] == msg.sender) return uint8(i + 1);
        }
        return 0;
    }
}
