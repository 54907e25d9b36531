"""One round's updates, as far as one member can read them."""

from concurrent.futures import Executor, Future, wait

from nacl.public import PrivateKey

from marketplace.library import Library, is_outage
from marketplace.messages import Copy, Report
from marketplace.storage import Missing
from marketplace.task import Motion, Post, Round, Task
from trainer.errors import InputError
from trainer.update import Update


class Inbox:
    def __init__(self, library: Library, task: Task, number: int, key: PrivateKey, threads: Executor) -> None:
        self.number = number
        self.posts: dict[int, Post] = {}
        self.updates: dict[int, Update] = {}
        self.direct: set[int] = set()  # read from the seller's own file, so no proposal may leave them out
        self.refused: dict[int, str] = {}
        self._library, self._task, self._key, self._threads = library, task, key, threads
        self._spec = library.manifest(task).spec
        self._fetches: dict[int, Future[None]] = {}
        self._sources: dict[int, bytes] = {}
        self._hosted: dict[int, bytes] = {}
        self._closed = False

    def fetch(self, played: Round, *, host: bool) -> None:
        """Start on the posts that are new, or that could not be found last time."""
        self.posts = played.posts
        for seat in () if self._closed else self.posts:
            earlier = self._fetches.get(seat)
            if earlier is None or (earlier.done() and earlier.exception()):
                self._fetches[seat] = self._threads.submit(self._fetch, seat, host)

    def gather(self, timeout: float, *, patient: bool) -> bool:
        """Whether the round can be judged. While `patient`, a file that is not found yet is waited for."""
        if self._closed:
            return True
        wait(self._fetches.values(), timeout)
        lost = [seat for seat, fetch in self._fetches.items() if not fetch.done() or _lost(fetch)]
        if lost and patient:
            return False
        self.refused |= dict.fromkeys(lost, "its file could not be fetched in time")
        self.direct, self._closed = self.posts.keys() - self.refused.keys(), True
        return True

    def recover(self, task: Task, motion: Motion, seats: set[int]) -> None:
        """Read these updates, from the copies of the motion's voters if their sellers' files will not do."""
        for seat in sorted(seats):
            if seat in self._fetches and not self._closed:
                wait([self._fetches[seat]])

            def read(copy: Copy, _: Report, seat: int = seat) -> None:
                if seat not in copy.updates or seat not in self.posts:
                    raise InputError("it does not hold that update")
                self._read(seat, copy.updates[seat])

            if seat not in self.updates:
                self._library.from_copies(task, motion, read, f"update of seat {seat}")

    def host(self, seats: set[int]) -> dict[int, bytes]:
        """This member's own copies, which the whole committee can read."""
        absent = sorted(seats - self._hosted.keys())
        list(self._threads.map(lambda seat: self._host(seat, self._payload(seat, self._sources[seat])), absent))
        return {seat: self._hosted[seat] for seat in sorted(seats)}

    def _fetch(self, seat: int, host: bool) -> None:
        try:
            payload = self._read(seat, self.posts[seat].file)
        except InputError as error:
            if is_outage(error) or isinstance(error, Missing):
                raise
            self.refused[seat] = str(error)
            return
        if host:
            self._host(seat, payload)

    def _read(self, seat: int, file: bytes) -> bytes:
        payload = self._payload(seat, file)
        self._sources[seat] = file
        self.updates[seat] = Update.loads(self._spec, payload)
        return payload

    def _payload(self, seat: int, file: bytes) -> bytes:
        digest, limit = self.posts[seat].digest, self._spec.max_update_bytes
        return self._library.get_sealed(file, digest, self._label(seat), self._key, limit)

    def _host(self, seat: int, payload: bytes) -> None:
        readers = self._library.market.committee_keys(self._task)
        self._hosted[seat] = self._library.put_sealed(self._task.terms, self._label(seat), payload, readers)

    def _label(self, seat: int) -> str:
        return self._library.labels.update(self._task.id, self.number, self._task.seats[seat].seller)


def _lost(fetch: Future[None]) -> bool:
    """Any other failure is this member's own, and must not count against the seller."""
    try:
        fetch.result()
    except Missing:
        return True
    return False
