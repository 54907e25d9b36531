// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";

/// @notice What a buyer offers. The market keeps only a hash: callers pass the terms as `Published` gave them.
/// @dev Scores are fixed-point with nine decimals, and higher is better: an error metric is negated.
/// `Digests.ofTerms` counts these fields.
struct Terms {
    address buyer;
    IERC20 token;
    uint128 budget; // as first escrowed; `budgetOf` adds top-ups
    uint128 fee; // for the committee, each decided round
    uint128 stake; // locked by each seller
    uint128 bond; // locked by each member
    int72 target;
    uint72 leastGain;
    uint16 guaranteed; // part of the budget earned at the least gain, in basis points
    uint16 rounds;
    uint24 enrolTime; // times are seconds
    uint24 roundTime;
    uint24 decideTime;
    uint32 keepTime; // how long members keep the files after the task closes
    uint16 minSellers;
    uint16 maxSellers;
    uint16 perRound; // sellers drawn a round
    uint8 quorum;
    bytes32 manifest; // the SHA-256 digest inside its CID, as with every file here
    bytes32 allowList; // Merkle root of the sellers that may join, or zero for anyone
    uint64 salt;
    address[] committee; // in ascending order
}

/// @notice What a member asks the committee to decide.
/// @dev `points` may end with one entry more than there are seats: what nobody earned, whose pay the buyer keeps.
struct Proposal {
    bytes11 history; // `Progress.history` as the member saw it: the decision before, and this round's posts
    bytes32 report; // SHA-256 of the public report, which names the models' digests and every coefficient
    int72 best; // the best score so far; in the opening decision, the baseline
    bytes points; // three big-endian bytes a seat, as if the task ended now; empty in the opening decision
}

/// @notice The part of a task's phase that time does not change.
enum Stage {
    Absent,
    Short, // of sellers or of members
    Running,
    Finished,
    Closed
}

enum Phase {
    Absent,
    Enrolling,
    Failed, // enrolment ended short
    Training,
    Deciding,
    Overdue,
    Finished, // the target is met or the rounds are over
    Closed
}

/// @notice A task's round, deadline and counts, which `Status` packs into one slot. Enrolment is round zero.
struct Progress {
    Stage stage;
    uint16 round;
    uint40 closesAt; // the round's deadline, or the moment when the last party that it waited for came
    uint24 decideTime;
    uint16 seats;
    uint16 perRound;
    uint16 firstDrawn; // the seat at which this round's draw starts
    uint16 posted;
    uint8 members;
    uint8 quorum;
    bytes11 history;
}

/// @notice What a decision reads besides, in one storage slot.
struct Goal {
    uint24 roundTime;
    uint16 rounds;
    int72 target;
    uint72 leastGain;
    int72 baseline;
}

/// @notice A task's last decision, in one storage slot.
struct Decision {
    bytes27 outcome; // a hash of the best score and the points
    uint40 decidedIn; // the block of the `Decided` event
}

/// @notice A seller's place in a task.
struct Seat {
    uint16 number; // the seat's index plus one, so that zero is no seat
    uint16 lastPosted; // a round, or zero for none
    address payee;
}

/// @notice A member and its latest proposal, in one storage slot that every round reuses.
struct Member {
    uint16 bit; // its place in the committee, as a set of one; zero until it accepts
    bytes25 proposal;
    uint16 backers; // the set of members that voted for `proposal`
    uint16 lastVoted; // a round; the vote that decides a round need not be noted
}
