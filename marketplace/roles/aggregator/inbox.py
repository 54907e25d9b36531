"""One round's updates, as far as one member can read them."""

import time
from concurrent.futures import Executor, Future, wait

from nacl.public import PrivateKey

from marketplace.client.ipfs import Missing
from marketplace.client.task_files import TaskFiles, is_outage
from marketplace.protocol.messages import Report, VoterFiles
from marketplace.protocol.task_state import Post, ProposalWithVotes, RoundEvents, Task
from trainer.base.errors import InputError
from trainer.task.refusal import Refusal, RefusedUpdate
from trainer.task.update import Update

LEAST_WAIT = 1  # second


class Inbox:
    """Downloads and opens the updates that were posted in one round, and hosts this member's copies of them."""

    def __init__(self, task_files: TaskFiles, task: Task, number: int, key: PrivateKey, threads: Executor) -> None:
        self.number = number
        self.posts: dict[int, Post] = {}
        self.updates: dict[int, Update] = {}
        self.direct: set[int] = set()  # read from the seller's own file, so no proposal may leave them out
        self.refused: dict[int, Refusal] = {}
        self._task_files, self._task, self._key, self._threads = task_files, task, key, threads
        self._spec = task_files.manifest(task).spec
        self._fetches: dict[int, Future[None]] = {}
        self._payloads: dict[int, bytes] = {}  # kept until they are hosted, for a seller can withdraw its file
        self._hosted: dict[int, bytes] = {}
        self._closed = False
        self._waiting_since: float | None = None

    def serves(self, task: Task, played: RoundEvents) -> bool:
        """Whether this is still the round's inbox. A reorganisation can change the seats, and take or add a post."""
        kept = self.posts == played.posts if self._closed else self.posts.items() <= played.posts.items()
        return kept and self.number == played.number and (not self.number or self._task.seats == task.seats)

    def fetch(self, played: RoundEvents, *, host: bool) -> None:
        """Start on the posts that are new, or that could not be found last time."""
        self.posts = played.posts
        for seat in () if self._closed else self.posts:
            earlier = self._fetches.get(seat)
            if earlier is None or (earlier.done() and earlier.exception()):
                self._fetches[seat] = self._threads.submit(self._fetch, seat, host)

    def gather(self, timeout: float, *, patient: bool) -> list[int]:
        """The seats that the round still waits for. While `patient`, that is any whose file is not found yet.

        Downloads get `timeout` seconds in all, however often this is called.
        """
        if self._closed:
            return []
        self._waiting_since = self._waiting_since or time.monotonic()
        wait(self._fetches.values(), max(self._waiting_since + timeout - time.monotonic(), LEAST_WAIT))
        lost = [seat for seat, fetch in self._fetches.items() if not fetch.done() or _lost(fetch)]
        if lost and patient:
            return lost
        self.refused |= dict.fromkeys(lost, Refusal.UNREACHABLE)
        self.direct, self._closed = self.posts.keys() - self.refused.keys(), True
        return []

    def recover(self, task: Task, candidate: ProposalWithVotes, seats: set[int]) -> None:
        """Read these updates, from the copies of the proposal's voters if their sellers' files will not do."""
        fetches = {} if self._closed else {seat: self._fetches[seat] for seat in seats & self._fetches.keys()}
        wait(fetches.values(), LEAST_WAIT)  # no longer, or a restart would wait for every seller that has left
        for seat in sorted(seats):

            def read(copy: VoterFiles, _: Report, seat: int = seat) -> None:
                if seat not in copy.updates or seat not in self.posts:
                    raise InputError("it does not hold that update")
                self._read(seat, copy.updates[seat])

            try:
                if seat not in self.updates:
                    self._task_files.from_copies(task, candidate, read, f"update of seat {seat}")
            except Missing:
                wait([fetches[seat]] if seat in fetches else [])
                if seat not in self.updates:
                    raise

    def host(self, seats: set[int]) -> dict[int, bytes]:
        """This member's own copies, which the whole committee can read."""
        list(self._threads.map(self._host, seats - self._hosted.keys()))
        return {seat: self._hosted[seat] for seat in sorted(seats)}

    def _fetch(self, seat: int, host: bool) -> None:
        try:
            self._read(seat, self.posts[seat].file)
        except InputError as error:
            if is_outage(error) or isinstance(error, Missing):
                raise
            self.refused[seat] = error.code if isinstance(error, RefusedUpdate) else Refusal.UNREADABLE
            return
        if host:
            self._host(seat)

    def _read(self, seat: int, file: bytes) -> None:
        digest, limit = self.posts[seat].digest, self._spec.max_update_bytes
        payload = self._task_files.get_sealed(file, digest, self._label(seat), self._key, limit)
        self._payloads[seat], self.updates[seat] = payload, Update.loads(self._spec, payload)

    def _host(self, seat: int) -> None:
        if payload := self._payloads.get(seat):  # or another thread has hosted it
            readers = self._task_files.market.committee_keys(self._task)
            self._hosted[seat] = self._task_files.put_sealed(self._task.terms, self._label(seat), payload, readers)
            self._payloads.pop(seat, None)

    def _label(self, seat: int) -> str:
        return self._task_files.labels.update(self._task.id, self.number, self._task.seats[seat].seller)


def _lost(fetch: Future[None]) -> bool:
    """Any other failure is this member's own, and must not count against the seller."""
    try:
        fetch.result()
    except Missing:
        return True
    return False
