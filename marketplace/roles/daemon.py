"""The loop that sellers and aggregators share.

A step looks at one task's confirmed state and does what is due. It keeps nothing that a restart would need: the chain
says what was done, and the wallet's journal what was under way. Each task's steps run on a thread of their own, so a
long one makes no other task miss a deadline.
"""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from marketplace.client.session import Session, check_recipient, close_call, unclaimed_lines
from marketplace.home import keystore
from marketplace.protocol.errors import MissingHistory, Unavailable
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase
from marketplace.roles.polling import LINGER, Poller
from trainer.base.errors import InputError

log = logging.getLogger("fedmarket")

NEVER = math.inf
THREADS = 32
LONGEST_RETRY = 30  # seconds between tries of a step that keeps failing
LONGEST_HISTORY_RETRY = 600  # the same for a task whose logs the node lacks, as each try is a long search
UNHURRIED_DELAY = 2  # seconds for which a step is put off after an `unhurried` event
CONFIRMATION_PATIENCE = 120  # seconds after which a transaction that the market does not show counts as dropped


class Declined(InputError):
    """The daemon will not take part in a task."""


class DeclinedForNow(Declined):
    """The reason lies with this machine and may pass, so the task is considered again while it is enrolling."""


@contextmanager
def declining() -> Iterator[None]:
    """Turn an InputError into Declined, which is final. Unavailable passes through, so that the step is retried."""
    try:
        yield
    except Unavailable:
        raise
    except InputError as error:
        raise Declined(str(error)) from None


@dataclass
class TaskWatch:
    """What the daemon's loop tracks for one task, to know when its next step is due."""

    revision: int | None = None
    busy: bool = False
    wake_at: float = NEVER  # by the market's clock
    after_block: int = 0  # where its last step's transaction landed, until that block is confirmed
    stepped_at: float = 0
    failures: int = 0
    problem: str = ""
    declined: bytes | None = None  # the declined task's manifest, as a reorganisation can reuse its number
    postponed: tuple[int, str] = (0, "")  # how often it was declined for now, and the last reason
    joined: Task | None = None  # as its last step saw it, if this account takes part
    alert_until: float = 0  # until when every block matters to it, by the market's clock

    @property
    def open_task(self) -> Task | None:
        """The task as its last step saw it, if it is open and this account takes part."""
        return task if (task := self.joined) and task.phase != Phase.CLOSED else None

    def needs_every_block(self, now: float) -> bool:
        """Whether a late block would delay this task: a step runs, a transaction is unconfirmed, or a round is on."""
        return self.busy or bool(self.after_block) or now < self.alert_until


class Daemon(ABC):
    """Watches a market, enrols in tasks, works on them, closes them and claims. A subclass supplies the role."""

    enrolment: str  # the name of the event that shows this role's enrolment in a task
    unhurried: frozenset[str] = frozenset()  # events to which this role need not react at once

    def __init__(self, session: Session, pay_to: str | None = None) -> None:
        self.session, self.address = session, session.address
        self.market, self.task_files = session.market, session.task_files
        self._pay_to = keystore.address_of(pay_to, self.market.chain.folder) if pay_to else None
        if self._pay_to:
            check_recipient(self.market, self.market.chain.profile.token, self._pay_to)
        self._name = f"{self.enrolment}/{self.address}"
        self._watches: dict[int, TaskWatch] = {}
        self.polled_at = -math.inf  # when the loop last got an answer from the chain, by `time.monotonic`
        self._surveyed = False
        self._woken, self._stopped = threading.Event(), threading.Event()

    @abstractmethod
    def takes_part(self, task: Task) -> bool:
        """Whether this account has enrolled in the task."""

    @abstractmethod
    def enrol(self, task: Task) -> None:
        """Take part in a task that is enrolling, or raise Declined with the reason."""

    @abstractmethod
    def work(self, task: Task) -> float:
        """Act on a task that is under way. Returns when to look again, should nothing happen on chain."""

    @abstractmethod
    def rank(self, task: Task) -> int:
        """This account's place in the queue to close the task. Parties take turns so that only one pays the gas."""

    @abstractmethod
    def forget(self, task: Task) -> None:
        """Drop what is held in memory or on disk for a task that has ended or was declined."""

    def tasks(self) -> list[int]:
        """The numbers of the tasks to watch."""
        known = set(self._watches)  # only a step, which checks the contract's state, may end a watch
        if self._surveyed:
            self.market.index.fill_gaps(unless_skipped_by=self._name)
        else:
            self.market.survey(unless_skipped_by=self._name)
            known.update(self.market.reader.records.numbers())
            self._surveyed = True
        return self.market.index.pending(self._name, self.address, self.enrolment, known)

    def release(self, task: Task) -> None:
        """Unpin a task's files, once the time for which they must be kept is over."""
        self.task_files.release(task)

    def run(self) -> None:
        """Poll the chain and start the steps that are due, until `stop` is called."""
        poller, problem, started, count = Poller(self.market, self._name), "", False, 0
        with ThreadPoolExecutor(THREADS) as threads:
            while not self._stopped.is_set():
                woken = self._woken.is_set()
                self._woken.clear()
                try:
                    if not started:
                        self.session.catch_up()
                        log.info("%s is watching the market at %s", self.address, self.market.address)
                        started = True
                    sent = count != (count := self.session.sent)
                    due = (now := self.market.clock()) >= self._next_wake()
                    own = [task for watch in self._watches.values() if (task := watch.open_task)]
                    busy = due or any(watch.needs_every_block(now) for watch in self._watches.values())
                    if poller.poll(own, busy=busy, at_once=sent) or woken or problem or due:
                        self._dispatch(threads)
                    problem, self.polled_at = "", time.monotonic()
                except (InputError, OSError) as error:  # such as a node that is down, or a full disk
                    if problem != (problem := str(error)):
                        log.warning("%s", problem)
                working = self._watches and all(watch.busy for watch in self._watches.values())
                pause = poller.longest_pause if working else poller.pause if problem else poller.pause / 5
                self._woken.wait(pause)  # a finished step ends the wait

    def stop(self) -> None:
        """Make `run` return once the steps under way have ended. Any thread may call this."""
        self._stopped.set()
        self._woken.set()

    def watches(self) -> list[TaskWatch]:
        """What the loop tracks for each task, for monitoring. Any thread may call this."""
        return list(self._watches.values())

    def _next_wake(self) -> float:
        return min((watch.wake_at for watch in self._watches.values() if not watch.busy), default=NEVER)

    def _can_wait(self, number: int, watch: TaskWatch) -> bool:
        news = self.market.index.names_since(number, watch.revision or 0)
        return bool(news) and news <= self.unhurried

    def _dispatch(self, threads: ThreadPoolExecutor) -> None:
        """Start a step for each task that has new events or whose time to wake has come."""
        index, now = self.market.index, self.market.clock()
        pending = self.tasks()
        self._watches = {n: watch for n, watch in self._watches.items() if watch.busy} | {
            number: self._watches.get(number) or TaskWatch() for number in pending
        }
        for number in pending:
            watch, tip, revision = self._watches[number], index.tip, index.revision(number)
            unconfirmed = tip and tip.number < watch.after_block and now < watch.stepped_at + CONFIRMATION_PATIENCE
            if not watch.busy and watch.revision not in (None, revision) and self._can_wait(number, watch):
                watch.revision, watch.wake_at = revision, min(watch.wake_at, now + UNHURRIED_DELAY)
            # A transaction's block can be confirmed with nothing changed, if a reorganisation dropped it.
            unchanged = watch.revision == revision and now < watch.wake_at and not watch.after_block
            if watch.busy or unconfirmed or unchanged or revision is None:
                continue
            watch.revision, watch.busy, watch.after_block = revision, True, 0
            threads.submit(self._attempt, number, watch)

    def _attempt(self, number: int, watch: TaskWatch) -> None:
        """Run one step, and schedule the next. After a failure, the wait doubles each time."""
        sent, wake_at, deadline = self.session.sent, NEVER, None
        try:
            task = self.market.pass_deadline(self.market.task(number))
            deadline = task.progress.deadline(task.now)
            watch.joined = task if self.takes_part(task) else None
            alert_until = self.market.clock() + LINGER if task.phase == Phase.ENROLLING else NEVER
            watch.alert_until = alert_until if watch.open_task else 0
            wake_at = self._step(task, watch)
            watch.failures, watch.problem = 0, ""
        except Exception as error:  # one task's trouble must not end the others
            if watch.problem != str(error):
                log.warning("task %d: %s", number, error, exc_info=not isinstance(error, InputError | OSError))
            watch.failures, watch.problem = watch.failures + 1, str(error)
            longest = (
                LONGEST_HISTORY_RETRY if isinstance(error, MissingHistory) and not watch.open_task else LONGEST_RETRY
            )
            wake_at = self.market.clock() + min(0.25 * 2 ** min(watch.failures, 12), longest)
        watch.stepped_at = self.market.clock()
        if self.session.sent != sent:
            self.market.reader.expect_change(number)
            watch.after_block, wake_at = self.session.landed, min(wake_at, watch.stepped_at + CONFIRMATION_PATIENCE)
        watch.wake_at = min(wake_at, max(deadline, watch.stepped_at + 1) if deadline else NEVER)
        watch.busy = False
        self._woken.set()

    def _step(self, task: Task, watch: TaskWatch) -> float:
        """Enrol, work, close or claim, as the task's phase asks. Returns when to look again."""
        if watch.joined is None:
            if task.phase != Phase.ENROLLING:
                self._finish(task)
            elif watch.declined != task.terms.manifest:
                return self._consider(task, watch)
            return NEVER
        if task.phase == Phase.CLOSED:
            return self.collect(task)
        if task.closable_since is None:
            return self.work(task)
        if (turn := task.closable_since + self.rank(task) * turn_seconds(task)) > self.market.clock():
            return turn
        self.session.send(close_call(self.market, task))
        log.info("task %d: %s", task.id, "settled" if task.decisions else "cancelled")
        return NEVER

    def _consider(self, task: Task, watch: TaskWatch) -> float:
        """Enrol, or log why not. Returns when to consider the task again."""
        sent = self.session.sent
        try:
            self.enrol(task)
        except DeclinedForNow as reason:
            times, logged = watch.postponed
            watch.postponed = times + 1, str(reason)
            if str(reason) != logged:
                log.info("task %d: declined: %s", task.id, reason)
            return self.market.clock() + min(2 ** min(times, 6), task.terms.enrol_time / 10)
        except Declined as reason:
            watch.declined = task.terms.manifest
            self.forget(task)
            log.info("task %d: declined: %s", task.id, reason)
        else:
            if self.session.sent != sent:  # so that a restart watches it, whatever the node says of the enrolment
                self.market.reader.follow(task)
        return NEVER

    def collect(self, task: Task) -> float:
        """Claim from a closed task, and later release its files. Returns when to look again."""
        self.forget(task)
        if unclaimed_lines(task, self.address):
            amount = self.session.claim(task, self._pay_to)
            log.info("task %d: claimed %s", task.id, self.market.token(task).text(amount))
            return NEVER
        if (until := self.market.kept_until(task) or 0) > self.market.clock():
            return until
        self.release(task)
        self._finish(task)
        return NEVER

    def _finish(self, task: Task) -> None:
        self.forget(task)
        self.market.index.mark_done(self._name, task.id)


def turn_seconds(task: Task) -> float:
    """How long a party waits for the one before it to act.

    The whole committee's turns fit in a quarter of `decide_time`.
    """
    return min(task.terms.decide_time / (4 * len(task.terms.committee)), 300)
