"""When and how one member votes on one task."""

from collections import Counter

from marketplace.client.session import Session
from marketplace.client.task_files import is_outage
from marketplace.protocol.errors import Refused
from marketplace.protocol.messages import Report, VoterFiles, proposal_of
from marketplace.protocol.task_state import ProposalWithVotes, RoundEvents, Task
from marketplace.protocol.terms import Phase, Proposal
from marketplace.roles.aggregator.verifier import Verifier
from marketplace.roles.daemon import NEVER, log, turn_seconds

LONGEST_PATIENCE = 120  # seconds that a member goes on looking for a seller's file
RETRY = 1.0  # seconds between those looks
RECHECK = 5.0  # seconds until a proposal whose files could not be read is tried again


class Voter:
    """Casts one member's votes on one task, on the strength of what its `Verifier` works out."""

    def __init__(self, session: Session, verifier: Verifier) -> None:
        self.verifier = verifier
        self._session, self._market, self._task_files = session, session.market, session.task_files
        self._history = b""
        # For a sound proposal, its report as text and parsed. None for one that this member objects to.
        self._checked: dict[Proposal, tuple[str, Report] | None] = {}
        self._first_seen: dict[Proposal, float] = {}
        self._stored: dict[tuple[bytes, int], bytes] = {}
        self._warned: set[str] = set()

    def step(self, task: Task) -> float:
        """Fetch the round's updates and, once it is this member's turn, vote. Returns when to look again."""
        self.verifier.catch_up(task)
        terms, closed_at, now = task.terms, task.progress.closes_at, self._market.clock()
        place = task.voting_order().index(self._session.address)
        inbox = self.verifier.inbox(task, task.round, host=place < terms.quorum)
        if task.phase != Phase.DECIDING:
            return NEVER
        disputed = len(task.round.candidates) > 1
        if not disputed and now < (turn := closed_at + turn_seconds(task) * (place + 1 - terms.quorum)):
            return turn
        patience = min(terms.decide_time / 4, LONGEST_PATIENCE)
        if self._history != task.progress.history:  # a new round, or a reorganisation
            self._history, self._checked, self._first_seen, self._warned = task.progress.history, {}, {}, set()
        if lost := inbox.gather(terms.decide_time / 3, patient=now < closed_at + patience):
            self._warn(task, f"waiting for the file of seat {min(lost)}")
            return now + RETRY
        return self._vote(task, closed_at + turn_seconds(task) * place)

    def _vote(self, task: Task, turn: float) -> float:
        """Endorse a sound proposal, or else make one. Returns when to look again.

        `turn` is the earliest time at which this member may be the first to propose.
        """
        me, candidates = self._session.address, task.round.open_candidates
        voted = [candidate for candidate in candidates if me in candidate.copies]
        others = [candidate for candidate in candidates if me not in candidate.copies]
        sound = [candidate for candidate in others if self._is_sound(task, candidate)]
        unread = any(candidate.proposal not in self._checked for candidate in others)
        wake_at = self._market.clock() + RECHECK if unread else NEVER

        steady = _from_steady_proposers(task.round, sound)
        if voted:
            wake_at = min([wake_at, *(self._endorse_late(task, candidate) for candidate in sound)])
        elif steady:
            self._endorse(task, steady[0])
        if steady:
            return wake_at
        return min(wake_at, self._propose(task, voted, not_before=0 if others else turn))

    def _propose(self, task: Task, voted: list[ProposalWithVotes], not_before: float) -> float:
        """Propose this member's own report, unless a vote of its own covers it. Returns when to look again."""
        report = self.verifier.report(task, task.round)
        if any(self._covers(task, candidate, report) for candidate in voted):
            return NEVER
        text = report.encode().decode()
        copy = self._store_copy(task, text, report)  # even before its turn, as an endorsement needs the same files
        if self._market.clock() < not_before:
            return not_before
        if self._overtaken(task):
            return 0
        seats = len(task.seats) if task.round.number else 0
        self._send(task, "propose", proposal_of(text, report, self.verifier.spec.metric, seats), copy)
        log.info("task %d: proposed round %d, best score %.6g", task.id, task.round.number, report.verdict.best_score)
        return NEVER

    def _covers(self, task: Task, candidate: ProposalWithVotes, report: Report) -> bool:
        """Whether a proposal already takes in every update that `report` does."""
        return self._task_files.report(task, candidate).verdict.refusals.keys() <= report.verdict.refusals.keys()

    def _overtaken(self, task: Task) -> bool:
        """Whether the round has been decided, or has got its first proposal, since `task` was read."""
        self._market.sync()
        latest = self._market.task(task.id).round
        return latest.number != task.round.number or bool(latest.candidates and not task.round.candidates)

    def _is_sound(self, task: Task, candidate: ProposalWithVotes) -> bool:
        """Whether this member agrees with a proposal. The answer is cached unless its files could not be read."""
        if candidate.proposal not in self._checked:
            try:
                objection = self.verifier.objection(task, task.round, candidate)
                read = self._task_files.from_copies(
                    task, candidate, lambda copy, report: (copy.report, report), "report"
                )
                if read[0] != read[1].encode().decode():  # padding could push each endorser's copy past its size limit
                    objection = "its report is not written as members write one"
                self._checked[candidate.proposal] = None if objection else read
            except Exception as error:  # try it again later; no fault in its files may stop this member's own vote
                if is_outage(error):
                    raise
                objection = str(error) or repr(error)
            if objection:
                self._warn(task, f"the proposal of {candidate.proposer} does not hold: {objection}")
        return self._checked.get(candidate.proposal) is not None

    def _warn(self, task: Task, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning("task %d: %s", task.id, problem)

    def _endorse_late(self, task: Task, candidate: ProposalWithVotes) -> float:
        """Endorse a proposal after having voted for another. Returns when to look again.

        The member first waits for the others to join its earlier vote. Otherwise two members could each switch to the
        other's proposal at the same moment.
        """
        due = self._first_seen.setdefault(candidate.proposal, self._market.clock()) + turn_seconds(task) / 4
        if self._market.clock() < due:
            return due
        try:
            self._endorse(task, candidate)
        except Refused as error:  # the proposal was replaced, or another reached a quorum first
            log.info("task %d: %s", task.id, error)
        return NEVER

    def _endorse(self, task: Task, candidate: ProposalWithVotes) -> None:
        """Endorse a proposal that was found sound.

        This uses the report that was read for that check. Two members can make the same proposal, and the files of this
        one's voters may be unreadable although the other's were fine.
        """
        checked = self._checked[candidate.proposal]
        assert checked is not None
        self._send(task, "endorse", candidate.proposal, self._store_copy(task, *checked), candidate.proposer)
        log.info("task %d: endorsed round %d", task.id, task.round.number)

    def _send(self, task: Task, function: str, proposal: Proposal, copy: VoterFiles, *proposer: str) -> None:
        file, whole = self._task_files.put(task.terms, copy.encode()), (task.progress.history, *proposal)
        self._session.send(self._market.contract(function, task.id, whole, file, *proposer))

    def _store_copy(self, task: Task, text: str, report: Report) -> VoterFiles:
        """Store this member's own copy of a report's models and updates, and return the list of those files."""
        result = self.verifier.result(task, task.round, report.verdict)
        for_buyer = not task.round.number or report.best == report.model
        used = task.round.posts.keys() - report.verdict.refusals.keys()
        return VoterFiles(
            report=text,
            model=self._store_model(task, result.model, report.model, for_buyer),
            best=self._store_model(task, result.best, report.best, True) if result.best and report.best else None,
            updates=self.verifier.inbox(task, task.round).host(used),
        )

    def _store_model(self, task: Task, model: bytes, digest: bytes, for_buyer: bool) -> bytes:
        """Encrypt a model to the committee, the sellers and, if `for_buyer`, the buyer. Each is stored only once."""
        readers = [*self._market.committee_keys(task), *(seat.key for seat in task.seats)]
        readers += [self._task_files.manifest(task).buyer_key] if for_buyer else []
        if (name := (digest, hash(tuple(readers)))) not in self._stored:  # a reorganisation can change the seats
            self._stored[name] = self._task_files.put_sealed(
                task.terms, self._task_files.labels.model(task.id), model, readers
            )
        return self._stored[name]


def _from_steady_proposers(played: RoundEvents, candidates: list[ProposalWithVotes]) -> list[ProposalWithVotes]:
    """Those whose proposer has proposed only once in the round.

    Nobody relies on any other, as a member could stall the round by replacing its proposal before each endorsement.
    """
    proposals = Counter(candidate.proposer for candidate in played.candidates)
    return [candidate for candidate in candidates if proposals[candidate.proposer] == 1]
