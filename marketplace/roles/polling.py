"""How often a daemon asks the node for news, and with which calls.

While a round is under way it follows every block. Otherwise it only asks the contract whether there is a new task, or
a change in one whose enrolment it waits for. That is one call each, however many blocks have passed.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

from marketplace.client.market import Market
from marketplace.ethereum.chain import Block
from marketplace.protocol.errors import MissingHistory
from marketplace.protocol.task_state import Task

# All in seconds.
PAUSES, INSTANT_PAUSES = (1.0, 4.0), (0.05, 1.0)  # the least and the most between polls, while it follows every block
PROBE_PAUSE = 10  # for each call that a resting daemon makes
RESTING_SYNC = 180  # between the times that a resting daemon brings the index up to date
LINGER = 30  # for which it follows every block after a probe has found news
AUDIT_PAUSE, INSTANT_AUDIT_PAUSE = 15, 2  # between checks of the index against the contract's state

SEARCHES = 3  # for a new task's logs, before it is given up


class Poller:
    """Keeps one daemon's view of the market as fresh as its work needs."""

    def __init__(self, market: Market, name: str) -> None:
        self._market, self._name = market, name
        market.reader.harmless_gaps = name
        instant = market.chain.instant
        self._shortest, self.longest_pause = INSTANT_PAUSES if instant else PAUSES
        self._audit_pause = INSTANT_AUDIT_PAUSE if instant else AUDIT_PAUSE
        self._tip: Block | None = None
        self._audited_tip: Block | None = None
        self._count: int | None = None  # of the tasks that are known to exist
        self._searches = 0
        self._changed_at = self._probed_at = self._audited_at = self._alert_until = time.monotonic()

    @property
    def pause(self) -> float:
        """Seconds between polls while it follows every block. They grow while no block comes."""
        return min(max((time.monotonic() - self._changed_at) / 4, self._shortest), self.longest_pause)

    def poll(self, own: Sequence[Task], *, busy: bool, at_once: bool = False) -> bool:
        """Make the calls that are due, and return whether the index may hold anything new.

        `own` has the open tasks that the daemon takes part in, as it last saw them. It is `busy` if it must see every
        block, and `at_once` skips the pause.
        """
        market = self._market
        if self._count is None:
            self._count = market.count()
        busy = busy or market.chain.instant or time.monotonic() < self._alert_until
        probes = not busy and time.monotonic() >= self._probed_at + _probe_pause(own)
        found_news = probes and self._probe(own)
        max_age = 0 if at_once or found_news else self.pause if busy else RESTING_SYNC if probes else math.inf
        # The blocks that it slept through can be left unread if they hold nothing of its own tasks. `_audit` finds
        # the new ones.
        may_skip = not own or (probes and not found_news)
        tip = market.refresh(max_age, skip_as=self._name if may_skip else None)
        if changed := tip != self._tip:
            self._tip, self._changed_at = tip, time.monotonic()
        due = busy and tip != self._audited_tip and time.monotonic() > self._audited_at + self._audit_pause
        if found_news or due:
            self._audit([task.id for task in own])
        return changed or found_news or due

    def _probe(self, own: Sequence[Task]) -> bool:
        """Whether the contract's latest state differs from what the daemon knows."""
        market, now = self._market, time.monotonic()
        calls = [market.contract("nextTask"), *(market.contract("progressOf", task.id) for task in own)]
        found, self._probed_at = market.chain.calls(calls), now
        if found == [(self._count or 0) + 1, *(task.progress for task in own)]:
            return False
        self._alert_until = now + LINGER
        return True

    def _audit(self, own: Sequence[int]) -> None:
        """Fetch what the index lacks of new tasks and of the daemon's own, be it skipped or left out by the node."""
        market = self._market
        self._audited_at = time.monotonic()
        market.reader.recheck(own)
        count = market.count()
        new = set(range((self._count or 0) + 1, count + 1))
        for number in new and new.difference(market.index.publications()):
            with suppress(MissingHistory):
                market.task(number)
        self._searches = self._searches + 1 if new and new.difference(market.index.publications()) else 0
        if self._searches in (0, SEARCHES):
            self._count, self._searches, self._audited_tip = count, 0, self._tip


def _probe_pause(own: Sequence[Task]) -> float:
    """Seconds between probes. A late start never costs a task more than a tenth of the time for its first step."""
    shortest = min((min(task.terms.round_time, task.terms.decide_time) for task in own), default=math.inf)
    return min(PROBE_PAUSE * (1 + len(own)), shortest / 10)
