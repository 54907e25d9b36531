"""A task that is played on the chain alone, with made-up files and scores, for tests of how the chain is read."""

import json
import os
from unittest import mock

from marketplace.client.market import Market
from marketplace.client.session import close_call
from marketplace.ethereum.chain import Chain
from marketplace.home import profile as profiles
from marketplace.protocol.terms import NO_ALLOW_LIST, ZERO_ADDRESS, Terms, pack_points
from tests.promises.rig import DAY
from tests.trading import MEMBERS, TOKEN

FILE = bytes(range(32))


class BareTask:
    """It has one round. Each method takes the next step."""

    def __init__(self, rig):
        self.rig, self.number = rig, rig.market.count(confirmed=False) + 1
        amounts = {"budget": 900 * TOKEN, "fee": 3 * TOKEN, "stake": 5 * TOKEN, "bond": 10 * TOKEN}
        times = dict.fromkeys(("enrol_time", "round_time", "decide_time", "keep_time"), 10 * DAY)
        seats = dict.fromkeys(("min_sellers", "max_sellers", "per_round"), len(rig.sellers))
        goal = {"target": 900, "least_gain": 10, "guaranteed": 0, "rounds": 1, "quorum": 2}
        committee = tuple(sorted((rig.address[name] for name in MEMBERS), key=str.lower))
        rest = {"manifest": FILE, "allow_list": NO_ALLOW_LIST, "salt": self.number, "committee": committee}
        self.terms = Terms(rig.address["buyer"], rig.devnet.profile.token, **amounts | times | seats | goal | rest)
        self.send("buyer", "publish", self.terms, deposit=self.terms.escrow)

    @property
    def task(self):
        return self.rig.task(self.number)

    def send(self, name, function, *arguments, deposit=0):
        self.rig.session(name).send(self.rig.market.contract(function, *arguments, deposit=(self.terms.token, deposit)))
        return self

    def enrol(self, payee=ZERO_ADDRESS):
        """`payee` is the first seat's."""
        for name in MEMBERS:
            self.send(name, "accept", self.terms, deposit=self.terms.bond)
        for name in self.rig.sellers:
            self.send(name, "join", self.terms, FILE, payee, [], deposit=self.terms.stake)
            payee = ZERO_ADDRESS
        return self

    def propose(self):
        task, seats = self.task, len(self.rig.sellers)
        outcome = (900, pack_points(dict.fromkeys(range(seats), 1), seats)) if task.decisions else (-100, b"")
        self._proposal = (task.progress.history, FILE, *outcome)
        return self.send(MEMBERS[0], "propose", self.number, self._proposal, FILE)

    def decide(self):
        return self.propose().send(
            MEMBERS[1], "endorse", self.number, self._proposal, FILE, self.rig.address[MEMBERS[0]]
        )

    def post(self):
        for name in self.rig.sellers:
            self.send(name, "post", self.number, 1, FILE, FILE)
        return self

    def finish(self):
        return self.enrol().decide().post().decide()

    def settle(self):
        self.rig.session(MEMBERS[0]).send(close_call(self.rig.market, self.task))
        return self

    def claim(self, name):
        self.rig.session(name).claim(self.task)
        return self


def market_of(rig, name):
    """The market as a new process on the party's machine sees it."""
    home = rig.machine(name)
    return Market(Chain(profiles.stored(home), home))


def attempt_as(rig, name, *arguments):
    """The status, output and errors of a command on the party's machine."""
    with mock.patch.object(rig, "home", rig.machine(name)):
        return rig.attempt(*arguments)


def run_as(rig, name, *arguments):
    status, out, err = attempt_as(rig, name, *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def truncate_cache(rig, name, keep):
    """Cut each of the cache's files to this part of its size."""
    for path in (rig.machine(name) / "cache").glob("*.sqlite*"):
        os.truncate(path, int(path.stat().st_size * keep))
