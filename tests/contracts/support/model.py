"""The contracts' rules in plain Python: sets and fractions where they have bits, packed words and a moving offset.

An action raises `Refused` with the contract's error, or returns the tokens that it moves: in if positive, out if
negative. `held` is what the contracts owe on account of a task or a channel.
"""

from fractions import Fraction

from eth_utils import keccak

from marketplace.protocol.terms import ZERO_ADDRESS, Phase


class Refused(Exception):
    pass


def need(condition, error):
    if not condition:
        raise Refused(error)


def price(terms, budget, baseline, best):
    if best - baseline < terms.least_gain:
        return 0
    progress = 1 if best >= terms.target else Fraction(best - baseline, terms.target - baseline)
    guaranteed = Fraction(terms.guaranteed, 10_000)
    return int(budget * (guaranteed + (1 - guaranteed) * progress))


def _hash(*words):
    return keccak(b"".join(word.ljust(32, b"\0") for word in words))


class Task:
    def __init__(self, terms, now):
        self.terms, self.budget, self.closes_at = terms, terms.budget, now + terms.enrol_time
        self.payees, self.members = {}, set()  # sellers in the order of joining
        self.round, self.history, self.drawn, self.finished = 0, bytes(11), [], False
        self.posted, self.ever_posted, self.ever_drawn = set(), set(), set()
        self.proposals, self.voters = {}, set()
        self.baseline, self.last = 0, (0, b"")
        self.lines, self.claimed = None, set()

    @property
    def held(self):
        if self.lines:
            return sum(amount for index, (_, amount) in enumerate(self.lines) if index not in self.claimed)
        t = self.terms
        return self.budget + t.fee * t.rounds + t.stake * len(self.payees) + t.bond * len(self.members)

    def phase(self, now):
        if self.lines or self.finished:
            return Phase.CLOSED if self.lines else Phase.FINISHED
        if now < self.closes_at:
            return Phase.TRAINING if self.round else Phase.ENROLLING
        if len(self.payees) < self.terms.min_sellers or len(self.members) < self.terms.quorum:
            return Phase.FAILED
        return Phase.DECIDING if now <= self.closes_at + self.terms.decide_time else Phase.OVERDUE

    def top_up(self, now, sender, budget):
        need(sender == self.terms.buyer, "NotBuyer")
        need(self.phase(now) in (Phase.ENROLLING, Phase.TRAINING, Phase.DECIDING), "WrongPhase")
        need(budget > self.budget, "BudgetNotRaised")
        earlier, self.budget = self.budget, budget
        return budget - earlier

    def join(self, now, sender, key, payee, allowed):
        need(self.phase(now) == Phase.ENROLLING, "WrongPhase")
        need(sender not in self.payees, "AlreadyEnrolled")
        need(len(self.payees) < self.terms.max_sellers, "NoSeatLeft")
        need(sender not in (self.terms.buyer, *self.terms.committee), "ConflictOfInterest")
        need(allowed, "NotAllowed")
        self.payees[sender] = sender if payee == ZERO_ADDRESS else payee
        self._enrolled(now, sender, key)
        return self.terms.stake

    def accept(self, now, sender):
        need(self.phase(now) == Phase.ENROLLING, "WrongPhase")
        need(sender in self.terms.committee, "NotInCommittee")
        need(sender not in self.members, "AlreadyEnrolled")
        self.members.add(sender)
        self._enrolled(now, sender, bytes(32))
        return self.terms.bond

    def post(self, now, sender, round, file, digest):
        need(self.phase(now) == Phase.TRAINING, "WrongPhase")
        need(round == self.round, "WrongRound")
        need(sender in self.payees, "NotSeller")
        need(sender not in self.posted, "AlreadyPosted")
        need(sender in self.drawn, "NotDrawn")
        self.posted.add(sender)
        self.ever_posted.add(sender)
        self._step(sender, file, digest)
        if self.posted == set(self.drawn):
            self.closes_at = now
        return 0

    def propose(self, now, sender, proposal):
        self._check_vote(now, sender, proposal)
        entries = (len(self.payees), len(self.payees) + 1) if self.round else (0,)
        need(len(proposal[3]) / 3 in entries, "WrongPointsLength")
        need(proposal != self.proposals.get(sender, [None])[0], "AlreadyVoted")
        self.proposals[sender] = (proposal, set())
        return self._vote(now, sender, sender)

    def endorse(self, now, sender, proposal, proposer):
        self._check_vote(now, sender, proposal)
        need(proposal == self.proposals.get(proposer, [None])[0], "NoSuchProposal")
        need(sender not in self.proposals[proposer][1], "AlreadyVoted")
        return self._vote(now, sender, proposer)

    def cancel(self, now, sender, sellers):
        need(self.round == 0 and not self.lines, "WrongPhase")
        need(sender == self.terms.buyer or self.phase(now) in (Phase.FAILED, Phase.OVERDUE), "NotBuyer")
        need(sellers == list(self.payees), "WrongSellers")
        return self._close(dict.fromkeys(sellers, self.terms.stake), dict.fromkeys(self.members, self.terms.bond))

    def settle(self, now, sender, sellers, best, packed):
        t, overdue = self.terms, self.phase(now) == Phase.OVERDUE
        need(self.round and (overdue or self.phase(now) == Phase.FINISHED), "WrongPhase")
        need((best, packed) == self.last, "NotTheLastDecision")
        need(sellers == list(self.payees), "WrongSellers")
        absent = self.ever_drawn - self.ever_posted
        silent = self.members - self.voters if overdue and self.posted else set()
        points = [int.from_bytes(packed[start : start + 3]) for start in range(0, len(packed), 3)]
        earned, pay = price(t, self.budget, self.baseline, best), {}
        for seat, seller in enumerate(sellers):
            pay[seller] = earned * points[seat] // sum(points) if any(points) else 0
            pay[seller] += 0 if seller in absent else t.stake
            pay[seller] += t.bond * len(silent) // len(self.posted) if seller in self.posted else 0
        fee = t.fee * (self.round - 1) // len(self.members)
        return self._close(pay, {member: fee + (0 if member in silent else t.bond) for member in self.members})

    def claim(self, now, sender, index, amount):
        need(self.lines[index] == (sender, amount) and index not in self.claimed, "NothingToClaim")
        self.claimed.add(index)
        return -amount

    def _step(self, sender, first, second):
        self.history = _hash(self.history, bytes(12) + bytes.fromhex(sender[2:]), first, second)[:11]

    def _enrolled(self, now, sender, key):
        self._step(sender, key, self.terms.manifest)
        if len(self.payees) == self.terms.max_sellers and self.members == set(self.terms.committee):
            self.closes_at = now

    def _check_vote(self, now, sender, proposal):
        need(self.phase(now) == Phase.DECIDING, "WrongPhase")
        need(proposal[0] == self.history, "HistoryChanged")
        need(sender in self.members, "NotMember")

    def _vote(self, now, sender, proposer):
        proposal, backers = self.proposals[proposer]
        backers.add(sender)
        self.voters.add(sender)
        if len(backers) == self.terms.quorum:
            self._decide(now, *proposal)
        return 0

    def _decide(self, now, history, report, best, points):
        t, sellers = self.terms, list(self.payees)
        id = _hash(history, report, keccak(best.to_bytes(9, signed=True) + points)[:27])[:25]
        if self.round == 0:
            self.baseline, first = best, int.from_bytes(id)
        else:
            first = sellers.index(self.drawn[-1]) + 1
            self.finished = self.round == t.rounds or (best >= t.target and best - self.baseline >= t.least_gain)
        self.drawn = [sellers[(first + turn) % len(sellers)] for turn in range(min(t.per_round, len(sellers)))]
        self.ever_drawn |= set() if self.finished else set(self.drawn)
        self.round, self.closes_at, self.history, self.last = (
            self.round + 1,
            now + t.round_time,
            id[:11],
            (best, points),
        )
        self.posted, self.proposals, self.voters = set(), {}, set()

    def _close(self, to_sellers, to_members):
        lines = [(payee, to_sellers[seller]) for seller, payee in self.payees.items()]
        lines += [(member, to_members.get(member, 0)) for member in self.terms.committee]
        self.lines = [*lines, (self.terms.buyer, self.held - sum(amount for _, amount in lines))]
        return 0


class Direct:
    """A direct channel."""

    def __init__(self, terms):
        self.terms, self.deposited, self.paid, self.ends_at = terms, 0, 0, 0

    @property
    def held(self):
        return self.deposited - self.paid

    def fund(self, now, sender, deposited):
        need(sender == self.terms.payer, "NotPayer")
        need(self.terms.notice >= 3600, "NoticeTooShort")
        need(not self.ends_at, "ChannelEnding")
        need(deposited > self.deposited, "DepositNotRaised")
        earlier, self.deposited = self.deposited, deposited
        return deposited - earlier

    def execute(self, now, sender, total, genuine):
        need(sender == self.terms.payee, "NotPayee")
        need(genuine, "InvalidVoucher")
        need(min(total, self.deposited) > self.paid, "NothingToClaim")
        earlier, self.paid = self.paid, min(total, self.deposited)
        return earlier - self.paid

    def give_notice(self, now, sender):
        need(sender == self.terms.payer, "NotPayer")
        need(self.deposited, "UnknownChannel")
        need(not self.ends_at, "ChannelEnding")
        self.ends_at = now + self.terms.notice
        return 0

    def reclaim(self, now, sender):
        need(sender == self.terms.payer, "NotPayer")
        need(0 < self.ends_at < now, "NoticeNotOver")
        need(self.held, "NothingToClaim")
        rest, self.deposited = self.held, self.paid
        return -rest
