"""A seeded random walk through every action of both contracts, with several tasks and channels at once.

Most steps are what a sensible party would do next, so that tasks get far. The others are any action by anyone, an
action with a wrong argument, a repeat of an earlier step, or a jump in time to the second around a deadline.
"""

from collections import Counter
from functools import partial
from random import Random

from eth_account import Account
from eth_utils import keccak

from marketplace.protocol import merkle
from marketplace.protocol.terms import NO_ALLOW_LIST, ZERO_ADDRESS, Phase, Terms
from tests.contracts.support import model, vouchers
from tests.contracts.support.checker import Checker, Step
from tests.contracts.support.node import Bound, address
from tests.contracts.support.trade import COPY, DIGEST, KEY, by

KEYS = {Account.from_key(key).address: key for key in (keccak(text=f"party {i}") for i in range(12))}
PARTIES = list(KEYS)  # each plays any role, in several tasks at once
STRANGER = address("stranger")
AT_ONCE = 4


def walk(node, steps, seed, report=lambda steps_left: None):
    """Episodes of random length, each ended by paying everyone out. Returns how often each action had each outcome."""
    market, channel, token = node.deploy_all()
    tokens = [token, Bound(node, "TestToken", node.deploy("TestToken"))]
    for token in tokens:
        for party in PARTIES:
            token.mint(party, 2**200, by(party))
            for spender in (market, channel):
                token.approve(spender.address, 2**256 - 1, by(party))
    start, random, outcomes = node.now, Random(seed), Counter()
    while steps > 0:
        snapshot = node.rpc("evm_snapshot")
        episode = Episode(Checker(node, market, channel, start), tokens, random)
        length = min(steps, random.randint(10, 900))
        for _ in range(length):
            episode.step()
        outcomes += episode.checker.outcomes
        episode.pay_everyone()
        assert not any(token.balanceOf(holder.address) for token in tokens for holder in (market, channel))
        outcomes["episode", "done"] += 1
        steps -= length
        node.rpc("evm_revert", snapshot)
        report(steps)
    return outcomes


class Episode:
    def __init__(self, checker, tokens, random):
        self.checker, self.tokens, self.random = checker, [token.address for token in tokens], random
        self.market, self.channel = checker.market.encode, checker.channel.encode
        self.chain_id = checker.node.chain_id
        self.allowed, self.earlier = {}, []
        checker.node.mine_at(checker.now)

    def step(self):
        tasks, roll = list(self.checker.numbers), self.random.random()
        live = [task for task in tasks if task.held]
        if not live or (len(live) < AT_ONCE and roll < 0.1):
            step = self.publish()
        elif roll > 0.94:
            step = self.random.choice(self.earlier)
        elif roll > 0.84:
            step = self.on_a_channel()
        elif roll > 0.66:
            actions = [self.top_up, self.join, self.accept, self.post, self.propose, self.endorse, self.settle]
            step = self.random.choice([*actions, self.cancel, self.register])(self.random.choice(tasks[-2 * AT_ONCE :]))
        else:
            step = self.next_for(
                self.random.choices(live, [4 if task.round and not task.lines else 1 for task in live])[0]
            )
        if step:
            self.earlier.append(step)
            self.checker.play(step)

    def pay_everyone(self):
        """Time passes, a stranger closes every task, and each party takes its own."""
        checker = self.checker
        for direct in checker.directs:
            if direct.held and not direct.ends_at:
                checker.play(self._direct(direct, direct.terms.payer, "giveNotice", direct.give_notice))
        checker.wait_until(checker.now + 10**7)
        for task in checker.numbers:
            if not task.lines:
                closing = self._settle if task.round else self._cancel
                checker.play(closing(task, STRANGER, list(task.payees), *(task.last if task.round else ())))
            for index, (payee, amount) in enumerate(task.lines):
                if amount and index not in task.claimed:
                    checker.play(self._claim(task, payee, index, amount, payee))
        for direct in checker.directs:
            if direct.held:
                checker.play(self._direct(direct, direct.terms.payer, "reclaim", direct.reclaim, to=direct.terms.payer))

    def next_for(self, task):
        phase = task.phase(self.checker.now)
        if phase == Phase.ENROLLING:
            actions = {self.join: task.terms.max_sellers - len(task.payees), self.wait: 0.05}
            actions[self.accept] = len(task.terms.committee) - len(task.members)
        elif phase == Phase.TRAINING:
            actions = {self.post: 5, self.wait: 1}
        elif phase == Phase.DECIDING:
            actions = {
                self.propose: 3,
                self.endorse: 12 * bool(task.proposals),
                self.wait: 0.05 + 0.15 * task.round,
            }
        else:
            actions = {self.claim if task.lines else self.settle if task.round else self.cancel: 1}
        return self.random.choices(list(actions), list(actions.values()))[0](task)

    def wait(self, task):
        passed = self.checker.now >= task.closes_at
        self.checker.wait_until(task.closes_at + passed * task.terms.decide_time + self.random.randint(-1, 1))

    def publish(self):
        random, checker = self.random, self.checker
        buyer, *others = random.sample(PARTIES, len(PARTIES))
        committee, most = sorted(others[: random.choice([1, 2, 3, 3, 4, 5])], key=str.lower), random.randint(1, 6)
        allowed = others[2:] if random.random() < 0.2 else None
        terms = Terms(
            *(buyer, random.choice(self.tokens), self._amount() + 1, self._amount(), self._amount(), self._amount()),
            target=min(self._score() + 12, 2**71 - 1),
            least_gain=random.choice([1, 2, 5, 2**70]),
            guaranteed=random.choice([0, 10_000, random.randint(0, 10_000)]),
            rounds=random.randint(1, 5),
            enrol_time=random.randint(10**4, 10**5),
            round_time=random.randint(1, 300),
            decide_time=random.randint(1, 10**5),
            keep_time=0,
            min_sellers=random.choice([1, random.randint(1, most)]),
            max_sellers=most,
            per_round=random.randint(1, most),
            quorum=random.randint(len(committee) // 2 + 1, len(committee)),
            manifest=random.randbytes(32),
            allow_list=merkle.root([merkle.seller_leaf(seller) for seller in allowed]) if allowed else NO_ALLOW_LIST,
            salt=len(checker.numbers),
            committee=tuple(committee),
        )
        task = model.Task(terms, checker.now)
        self.allowed[task] = allowed

        def rule(now, sender):
            model.need(task not in checker.numbers, "AlreadyPublished")
            checker.numbers[task] = len(checker.numbers) + 1
            return task.held

        return Step(task, buyer, self.market("publish", terms), rule)

    def register(self, task):
        return Step(task, self._usually([]), self.market("register", KEY), lambda now, sender: 0)

    def top_up(self, task):
        budget = self._usually([task.budget + self._amount()], task.budget)
        call = self.market("topUp", task.terms, budget)
        return Step(task, self._usually([task.terms.buyer]), call, partial(task.top_up, budget=budget))

    def join(self, task):
        taken, allowed = {task.terms.buyer, *task.terms.committee, *task.payees}, self.allowed[task]
        sender = self._usually([party for party in PARTIES if party not in taken])
        payee, proof = self._usually([ZERO_ADDRESS]), []
        if allowed:
            listed = sender if sender in allowed else allowed[0]
            proof = merkle.proof([merkle.seller_leaf(seller) for seller in allowed], allowed.index(listed))
        rule = partial(task.join, key=KEY, payee=payee, allowed=not allowed or sender in allowed)
        return Step(task, sender, self.market("join", task.terms, KEY, payee, proof), rule)

    def accept(self, task):
        sender = self._usually([member for member in task.terms.committee if member not in task.members])
        return Step(task, sender, self.market("accept", task.terms), task.accept)

    def post(self, task):
        sender = self._usually([seller for seller in task.drawn if seller not in task.posted])
        round, file = self._usually([task.round], task.round + 1), self.random.randbytes(32)
        call = self.market("post", self.checker.numbers[task], round, file, DIGEST)
        return Step(task, sender, call, partial(task.post, round=round, file=file, digest=DIGEST))

    def propose(self, task):
        proposal = self._proposal(task)
        if task.proposals and self.random.random() < 0.2:
            proposal = self.random.choice(list(task.proposals.values()))[0]
        call = self.market("propose", self.checker.numbers[task], proposal, COPY)
        return Step(task, self._usually(sorted(task.members)), call, partial(task.propose, proposal=proposal))

    def endorse(self, task):
        proposer = self._usually(list(task.proposals))
        proposal, backers = task.proposals.get(proposer, (self._proposal(task), set()))
        proposal = self._usually([proposal], self._proposal(task))
        call = self.market("endorse", self.checker.numbers[task], proposal, COPY, proposer)
        rule = partial(task.endorse, proposal=proposal, proposer=proposer)
        return Step(task, self._usually(sorted(task.members - backers)), call, rule)

    def cancel(self, task):
        return self._cancel(task, self.random.choice(PARTIES), self._sellers(task))

    def settle(self, task):
        return self._settle(task, STRANGER, self._sellers(task), *self._usually([task.last], self._proposal(task)[2:]))

    def claim(self, task):
        unclaimed = [index for index, (_, amount) in enumerate(task.lines) if amount and index not in task.claimed]
        index = self._usually(unclaimed, self.random.randrange(len(task.lines)))
        payee, amount = task.lines[index]
        return self._claim(task, self._usually([payee]), index, self._usually([amount], amount + 1), self._usually([]))

    def on_a_channel(self):
        random, directs = self.random, self.checker.directs
        if not directs or random.random() < 0.1:
            notice = self._usually([vouchers.HOUR, 2 * vouchers.HOUR], vouchers.HOUR - 1)
            terms = vouchers.Channel(*random.sample(PARTIES, 2), random.choice(self.tokens), notice, len(directs))
            directs.append(model.Direct(terms))
        direct, roll = random.choice(directs[-2:]), random.random()
        payer, total = self._usually([direct.terms.payer]), direct.paid + random.randint(0, 60)
        if roll < 0.3:
            return self._direct(direct, payer, "fund", partial(direct.fund, deposited=total), total)
        if roll < 0.65:
            signed = self._usually([direct], random.choice(directs)).terms
            voucher = vouchers.sign(KEYS[payer], signed, total, contract=self.channel.address, chain_id=self.chain_id)
            rule = partial(direct.execute, total=total, genuine=(payer, signed) == (direct.terms.payer, direct.terms))
            return self._direct(
                direct, self._usually([direct.terms.payee]), "execute", rule, total, voucher, to=STRANGER
            )
        if roll < 0.78:
            return self._direct(direct, payer, "giveNotice", direct.give_notice)
        if roll < 0.86 and direct.ends_at > self.checker.now:
            return self.checker.wait_until(direct.ends_at + random.randint(0, 1))
        return self._direct(direct, payer, "reclaim", direct.reclaim, to=self._usually([]))

    def _cancel(self, task, sender, sellers):
        return Step(task, sender, self.market("cancel", task.terms, sellers), partial(task.cancel, sellers=sellers))

    def _settle(self, task, sender, sellers, best, packed):
        rule = partial(task.settle, sellers=sellers, best=best, packed=packed)
        return Step(task, sender, self.market("settle", task.terms, sellers, best, packed), rule)

    def _claim(self, task, sender, index, amount, to):
        line, proof = self.checker.pools[task].claim(index)
        call = self.channel("claim", (*line[:-1], amount), proof, to)
        return Step(task, sender, call, partial(task.claim, index=index, amount=amount), to)

    def _direct(self, direct, sender, function, rule, *arguments, to=None):
        return Step(direct, sender, self.channel(function, direct.terms, *arguments, *([to] if to else [])), rule, to)

    def _usually(self, sensible, wrong=None):
        """One of `sensible`, but now and then `wrong`, which by default is any party."""
        if sensible and self.random.random() < 0.92:
            return self.random.choice(sensible)
        return self.random.choice(PARTIES) if wrong is None else wrong

    def _sellers(self, task):
        sellers = list(task.payees)
        return self._usually([sellers], self.random.choice([sellers[::-1], sellers[1:], sellers[:1] * len(sellers)]))

    def _proposal(self, task):
        seats = self._usually([len(task.payees) if task.round else 0], len(task.payees) + self.random.randint(1, 2))
        points = (self.random.choice([0, 0, 1, 7, 2**24 - 1, self.random.getrandbits(24)]) for _ in range(seats))
        best = self._score() if task.round else max(self._score() - 15, -(2**71))
        return (self._usually([task.history], bytes(11)), DIGEST, best, b"".join(p.to_bytes(3) for p in points))

    def _amount(self):
        return self.random.getrandbits(self.random.choice([0, 3, 20, 70, 122]))

    def _score(self):
        """Small scores often tie with a threshold; the extremes look for overflows."""
        return self._usually([self.random.randint(-12, 12)], self.random.choice([-(2**71), 2**71 - 1]))
