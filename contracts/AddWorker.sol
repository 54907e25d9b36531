// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";
import {Digests} from "./Digests.sol";
import {Lists} from "./Lists.sol";
import {Registry} from "./Registry.sol";
import {Status} from "./Status.sol";
import {Member, Phase, Seat, Stage, Terms} from "./Types.sol";

/// @title Seats: sellers joining, members accepting, stakes and bonds
/// @notice Enrolment ends at its deadline, or as soon as every seat is taken and every member has accepted.
/// @dev Were a quorum enough to end it early, a dishonest member could open the task before an honest one accepts, and
/// then stall it alone.
abstract contract AddWorker is Registry {
    /// @notice A seller took the next seat.
    event Joined(uint256 indexed task, address seller, bytes32 key, address payee);
    /// @notice A member took its place in the committee.
    event Accepted(uint256 indexed task, address member);

    /// @notice The terms do not name the caller as a member.
    error NotInCommittee();
    /// @notice The caller has joined or accepted before.
    error AlreadyEnrolled();
    /// @notice The most sellers have joined.
    error NoSeatLeft();
    /// @notice The proof does not put the caller on the allow-list.
    error NotAllowed();
    /// @notice The buyer and the committee cannot sell into their own task.
    error ConflictOfInterest();

    /// @notice Takes a seller's seat and locks the stake.
    /// @param terms The task's terms.
    /// @param key The X25519 key to which the committee encrypts models.
    /// @param payee Who may claim this seat's pay and stake, or zero for the caller. It cannot change later.
    /// @param proof That the caller is on the allow-list, if the task has one.
    function join(Terms calldata terms, bytes32 key, address payee, bytes32[] calldata proof) external {
        uint256 task = taskOf(terms);
        Task storage stored = _tasks[task];
        (Status status, Seat storage seat) = (stored.status, stored.seats[msg.sender]);
        if (status.phase() != Phase.Enrolling) revert WrongPhase(status.phase());
        if (key == 0) revert EmptyKey();
        if (seat.number != 0) revert AlreadyEnrolled();
        if (status.seats() == terms.maxSellers) revert NoSeatLeft();
        if (msg.sender == terms.buyer || _bitIn(terms.committee) != 0) revert ConflictOfInterest();
        if (terms.allowList != 0) {
            bytes32 leaf = keccak256(abi.encode(msg.sender)); // 32 bytes, so no inner node can pass for one
            if (!MerkleProof.verifyCalldata(proof, terms.allowList, leaf)) revert NotAllowed();
        }

        if (payee == address(0)) payee = msg.sender;
        uint256 number = status.seats() + 1;
        (seat.number, seat.payee) = (uint16(number), payee);
        stored.status = _enrolled(status.withSeats(number), terms, key);
        emit Joined(task, msg.sender, key, payee);

        _deposit(terms.token, terms.stake);
    }

    /// @notice Takes the caller's place in the committee and locks the bond.
    /// @param terms The task's terms.
    function accept(Terms calldata terms) external {
        uint256 task = taskOf(terms);
        Task storage stored = _tasks[task];
        (Status status, Member storage member) = (stored.status, stored.members[msg.sender]);
        if (status.phase() != Phase.Enrolling) revert WrongPhase(status.phase());
        uint16 bit = _bitIn(terms.committee);
        if (bit == 0) revert NotInCommittee();
        if (member.bit != 0) revert AlreadyEnrolled();

        member.bit = bit;
        stored.status = _enrolled(status.withMembers(status.members() + 1), terms, 0);
        emit Accepted(task, msg.sender);

        _deposit(terms.token, terms.bond);
    }

    /// @notice A seller's seat in a task.
    /// @param task The task's number.
    /// @param seller The seller.
    /// @return Its seat, whose `number` is zero if there is none.
    function seatOf(uint256 task, address seller) external view returns (Seat memory) {
        return _tasks[task].seats[seller];
    }

    /// @dev Adds the caller's step to the history, and sees if the counts are enough to open the task or end enrolment.
    function _enrolled(Status status, Terms calldata terms, bytes32 key) private view returns (Status) {
        status = status.withHistory(Digests.ofStep(status.history(), key, terms.manifest));
        if (status.members() < status.quorum() || status.seats() < terms.minSellers) return status;
        bool full = status.seats() == terms.maxSellers && status.members() == terms.committee.length;
        return (full ? status.withClosesAt(block.timestamp) : status).withStage(Stage.Running);
    }

    /// @dev The caller's place as a set of one, or the empty set.
    function _bitIn(address[] calldata committee) private view returns (uint16) {
        for (uint256 i = 0; i < committee.length; ++i) {
            if (Lists.at(committee, i) == msg.sender) return uint16(1 << i);
        }
        return 0;
    }
}
