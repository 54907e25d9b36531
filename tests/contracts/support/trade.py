"""Takes one task through its steps, as its parties would."""

import copy
from typing import NamedTuple

from eth_utils import keccak

from marketplace.protocol import merkle
from marketplace.protocol.terms import NO_ALLOW_LIST, ZERO_ADDRESS, Progress, Terms, pack_points

UNIT = 10**18
BASELINE, TARGET, LEAST_GAIN = 100_000_000, 900_000_000, 20_000_000
HALFWAY = (BASELINE + TARGET) // 2
KEY, FILE, DIGEST, COPY, REPORT = (keccak(text=name) for name in ("key", "file", "digest", "copy", "report"))
OFFER = {
    "budget": 1000 * UNIT,
    "fee": 6 * UNIT,
    "stake": 5 * UNIT,
    "bond": 20 * UNIT,
    "target": TARGET,
    "least_gain": LEAST_GAIN,
    "guaranteed": 5000,
    "rounds": 3,
    "enrol_time": 30_000,
    "round_time": 20_000,
    "decide_time": 10_000,
    "keep_time": 7 * 86_400,
    "min_sellers": 1,
    "manifest": keccak(text="manifest"),
    "allow_list": NO_ALLOW_LIST,
    "salt": 0x5A17_5A17_5A17_5A17,
}


def by(sender):
    return {"from": sender}


class Stack(NamedTuple):
    """The contracts, brownie's or bound to a bare node, and what mines a block of their chain at a given time."""

    market: object
    channel: object
    token: object
    mine_at: object
    bare_market: object = None  # the same market without brownie, which is ten times slower


class Trade:
    """The steps return the trade, so that they chain. The single actions return their receipts."""

    def __init__(self, stack, buyer, members, sellers, **changes):
        self.market, self.channel, self.token, self.mine_at, self._bare_market = stack
        self.buyer, self.members, self.sellers = buyer, sorted(members, key=str.lower), list(sellers)
        sizes = {"max_sellers": len(sellers), "per_round": len(sellers), "quorum": len(members) // 2 + 1}
        self.terms = Terms(buyer, self.token.address, committee=tuple(self.members), **OFFER | sizes | changes)
        self.joined, self.last, self.receipts = [], (0, b""), []

    @property
    def progress(self):
        return Progress(*self._quickly.market.progressOf(self.id))

    @property
    def phase(self):
        return self._quickly.market.phaseOf(self.id)

    @property
    def drawn(self):
        progress = self.progress
        return [seller for seat, seller in enumerate(self.joined) if progress.draws(seat)]

    def send(self, function, *arguments, sender):
        self.receipts.append(function(*arguments, by(sender)))
        return self.receipts[-1]

    def publish(self):
        self.send(self.market.publish, self.terms, sender=self.buyer)
        self.id = self._quickly.market.taskOf(self.terms)
        return self

    def join(self, seller, payee=ZERO_ADDRESS, proof=(), key=KEY):
        receipt = self.send(self.market.join, self.terms, key, payee, proof, sender=seller)
        self.joined.append(seller)
        return receipt

    def accept(self, member):
        return self.send(self.market.accept, self.terms, sender=member)

    def enrol(self, sellers=None, members=None):
        for member in self.members if members is None else members:
            self._quickly.accept(member)
        for seller in self.sellers if sellers is None else sellers:
            self._quickly.join(seller)
        return self

    def post(self, seller, round=None):
        round = self.progress.round if round is None else round
        return self.send(self.market.post, self.id, round, FILE, DIGEST, sender=seller)

    def train(self, sellers=None):
        """The round's posts, and its deadline if some are missing."""
        drawn, round = self.drawn, self.progress.round
        for seller in drawn if sellers is None else sellers:
            self._quickly.post(seller, round)
        return self if sellers is None or len(sellers) == len(drawn) else self.close()

    def proposal(self, best=HALFWAY, points=None, report=REPORT):
        progress = self.progress
        points = [1] * progress.seats if points is None else points
        packed = pack_points(dict(enumerate(points)), len(points)) if progress.round else b""
        return (progress.history, report, best, packed)

    def propose(self, member, proposal):
        return self.send(self.market.propose, self.id, proposal, COPY, sender=member)

    def endorse(self, member, proposal, proposer):
        return self.send(self.market.endorse, self.id, proposal, COPY, proposer, sender=member)

    def decide(self, best=HALFWAY, points=None):
        proposal = self.proposal(best, points)
        proposer, *others = self.members[: self.terms.quorum]
        self._quickly.propose(proposer, proposal)
        for member in others:
            self._quickly.endorse(member, proposal, proposer)
        self.last = proposal[2:]
        return self

    def open(self, baseline=BASELINE):
        self.id = self._quickly.publish().id
        return self.enrol().decide(baseline)

    def play(self, best=HALFWAY, points=None, sellers=None):
        return self.train(sellers).decide(best, points)

    def close(self, late=0):
        """Time passes until enrolment or the round has closed."""
        self.mine_at(self.progress.closes_at + late)
        return self

    def miss_decision(self):
        return self.close(late=self.terms.decide_time + 1)

    def cancel(self, sender):
        return self._pooled(self.send(self.market.cancel, self.terms, self.joined, sender=sender))

    def settle(self, sender=None):
        return self._pooled(
            self.send(self.market.settle, self.terms, self.joined, *self.last, sender=sender or self.buyer)
        )

    def claim(self, index, to=None):
        payee = self.pool.payees[index]
        return self.send(self.channel.claim, *self.pool.claim(index), to or payee, sender=payee)

    def collect(self):
        for index, amount in enumerate(self.pool.amounts):
            if amount:
                self.claim(index)
        return self

    @property
    def owed(self):
        """The pool's amounts: the seats', the members', and the buyer's."""
        amounts, seats = self.pool.amounts, len(self.joined)
        return amounts[:seats], amounts[seats:-1], amounts[-1]

    @property
    def _quickly(self):
        """The same trade, for the steps that only set a scene."""
        twin = copy.copy(self)
        twin.market = self._bare_market or self.market
        return twin

    def _pooled(self, receipt):
        self.pool = Pool.opened_in(receipt)
        return receipt


class Pool:
    """All that a claim needs, from the `PoolOpened` event alone."""

    def __init__(self, opener, pool, token, payees, amounts):
        self.key, self.payees, self.amounts = (opener, pool, token), list(payees), list(amounts)
        self._leaves = [merkle.line_leaf(i, *line) for i, line in enumerate(zip(payees, amounts, strict=True))]

    @classmethod
    def opened_in(cls, receipt):
        event = receipt.events["PoolOpened"]
        return cls(*(event[name] for name in ("opener", "pool", "token", "payees", "amounts")))

    def claim(self, index):
        """A line and its proof."""
        return (*self.key, index, self.amounts[index]), merkle.proof(self._leaves, index)
