"""Plays each step on the chain and on the model, and checks the invariants after it."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from marketplace.ethereum.abi import Call, erc20
from marketplace.protocol.terms import Progress
from tests.contracts.support import model
from tests.contracts.support.node import Reverted
from tests.contracts.support.trade import Pool


class Step(NamedTuple):
    subject: model.Task | model.Direct
    sender: str
    call: Call
    rule: Callable  # the model's action, given the time and the sender
    to: str | None = None  # who gets what is paid out


class Checker:
    def __init__(self, node, market, channel, now):
        self.node, self.market, self.channel, self.now = node, market, channel, now
        self.numbers, self.pools, self.directs = {}, {}, []  # tasks' numbers and pools
        self.came_in, self.went_out, self.paid_lines, self.reached = Counter(), Counter(), set(), {}
        self.outcomes = Counter()

    def play(self, step):
        name = step.call.name
        try:
            moved = step.rule(self.now, step.sender)
        except model.Refused as refusal:
            expected = refusal.args[0]
            self.outcomes[name, expected] += 1
            assert (found := self._refusal(step)) == expected, f"{name} gave {found}, not {expected}"
            return
        self.outcomes[name, "done"] += 1
        receipt = self.node.send(step.sender, step.call)
        self._check_transfers(step, receipt, moved)
        if name in ("cancel", "settle"):
            pool = self.pools[step.subject] = Pool.opened_in(receipt)
            assert list(zip(pool.payees, pool.amounts, strict=True)) == step.subject.lines, "the payout is wrong"
        self._check_state(step.subject)

    def wait_until(self, moment):
        self.outcomes["wait", "done"] += 1
        self.now = max(moment, self.now)
        self.node.mine_at(self.now)
        for task in self.numbers:
            if not task.lines:
                self._check_state(task)

    def _refusal(self, step):
        try:
            self.node.read(step.call, sender=step.sender)
        except Reverted as revert:
            return revert.args[0]
        return "no refusal"

    def _check_transfers(self, step, receipt, moved):
        """What came in is what went out plus what is owed, subject by subject, and no line is paid twice."""
        subject, ours, net = step.subject, (self.market.address, self.channel.address), Counter()
        for transfer in receipt.decoded("TestToken", "Transfer"):
            net.update({transfer["from"]: -transfer["value"]})
            net.update({transfer["to"]: transfer["value"]})
            self.came_in[subject] += transfer["value"] * (transfer["from"] not in ours)
            self.went_out[subject] += transfer["value"] * (transfer["to"] not in ours)
        parties = {party: amount for party, amount in net.items() if amount and party not in ours}
        assert parties == ({step.to or step.sender: -moved} if moved else {}), "the wrong tokens moved"
        assert self.came_in[subject] == self.went_out[subject] + subject.held, "tokens are unaccounted for"
        for event in receipt.decoded("PayChannel", "Claimed"):
            assert (event["pool"], event["index"]) not in self.paid_lines, "a line was paid twice"
            self.paid_lines.add((event["pool"], event["index"]))

    def _check_state(self, subject):
        """Each contract holds exactly what it owes, its records match the model, and phases only advance."""
        token = erc20(subject.terms.token)
        calls = [token("balanceOf", contract.address) for contract in (self.market, self.channel)]
        if number := self.numbers.get(subject):
            calls += [self.market.encode("progressOf", number), self.market.encode("phaseOf", number)]
        else:
            calls.append(self.channel.encode("balanceOf", subject.terms.id))
        in_market, in_channel, *state = self.node.read(*calls)

        same_token = [other for other in (*self.numbers, *self.directs) if other.terms.token == subject.terms.token]
        escrow = sum(other.held for other in same_token if other in self.numbers and not other.lines)
        assert (in_market, in_channel) == (escrow, sum(other.held for other in same_token) - escrow), "not solvent"
        if number:
            self._check_task(subject, Progress(*state[0]), state[1])
        else:
            assert state[0] == (subject.deposited, subject.paid, subject.ends_at)

    def _check_task(self, task, progress, phase):
        assert phase == task.phase(self.now) == progress.phase(self.now)
        assert (progress.round, progress.closes_at, progress.history) == (task.round, task.closes_at, task.history)
        counts = (progress.seats, progress.members, progress.posted)
        assert counts == (len(task.payees), len(task.members), len(task.posted))
        if task.round:
            assert {seller for seat, seller in enumerate(task.payees) if progress.draws(seat)} == set(task.drawn)
        assert (progress.round, phase) >= self.reached.get(task, (0, 0)), "a task went back"
        self.reached[task] = (progress.round, phase)
