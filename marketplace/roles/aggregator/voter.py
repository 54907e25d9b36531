"""When and how one member votes on one task."""

from collections import Counter

from marketplace.client.session import Session
from marketplace.client.task_files import is_outage
from marketplace.protocol.errors import Refused
from marketplace.protocol.messages import Report, VoterFiles, proposal_of
from marketplace.protocol.task_state import ProposalWithVotes, Task
from marketplace.protocol.terms import Phase, Proposal
from marketplace.roles.aggregator.verifier import Verifier
from marketplace.roles.daemon import NEVER, log, turn_seconds

LONGEST_PATIENCE = 120  # seconds that a member goes on looking for a seller's file
RETRY = 1.0


class Voter:
    def __init__(self, session: Session, verifier: Verifier) -> None:
        self.verifier = verifier
        self._session, self._market, self._task_files = session, session.market, session.task_files
        self._history = b""
        self._judged: dict[Proposal, tuple[str, Report] | None] = {}  # a sound one's report, and its very text
        self._first_seen: dict[Proposal, float] = {}
        self._stored: dict[tuple[bytes, int], bytes] = {}
        self._said: set[str] = set()

    def step(self, task: Task) -> float:
        """Do what is due, and return when to look again."""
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
        if self._history != task.progress.history:
            self._history, self._judged, self._first_seen, self._said = task.progress.history, {}, {}, set()
        if lost := inbox.gather(terms.decide_time / 3, patient=now < closed_at + patience):
            self._warn(task, f"waiting for the file of seat {min(lost)}")
            return now + RETRY
        return self._vote(task, closed_at + turn_seconds(task) * place)

    def _vote(self, task: Task, turn: float) -> float:
        me, standing = self._session.address, task.round.open_candidates
        voted = [candidate for candidate in standing if me in candidate.copies]
        others = [candidate for candidate in standing if me not in candidate.copies]
        sound = [candidate for candidate in others if self._holds(task, candidate)]
        again = NEVER if all(m.proposal in self._judged for m in others) else self._market.clock() + 5 * RETRY

        # A member could stall the round by replacing its proposal just before each endorsement lands.
        proposals = Counter(candidate.proposer for candidate in task.round.candidates)
        steady = [candidate for candidate in sound if proposals[candidate.proposer] == 1]
        if steady and not voted:
            self._endorse(task, steady[0])
            return again
        if voted:
            again = min([again, *(self._endorse_late(task, candidate) for candidate in sound)])
            if steady:
                return again

        report = self.verifier.report(task, task.round)
        left_out = report.verdict.refusals.keys()
        if any(self._task_files.report(task, candidate).verdict.refusals.keys() <= left_out for candidate in voted):
            return again  # it has read no update since that its vote lacks
        text = report.encode().decode()
        copy = self._copy(task, text, report)  # before its turn too: an endorsement will name the same files
        if not others and self._market.clock() < turn:
            return turn
        self._market.sync()
        latest = self._market.task(task.id)
        if latest.round.number != task.round.number or (latest.round.candidates and not task.round.candidates):
            return 0
        seats = len(task.seats) if task.round.number else 0
        self._send(task, "propose", proposal_of(text, report, self.verifier.spec.metric, seats), copy)
        log.info("task %d: proposed round %d, best score %.6g", task.id, task.round.number, report.verdict.best_score)
        return again

    def _holds(self, task: Task, candidate: ProposalWithVotes) -> bool:
        if candidate.proposal not in self._judged:
            try:
                objection = self.verifier.objection(task, task.round, candidate)
                read = self._task_files.from_copies(
                    task, candidate, lambda copy, report: (copy.report, report), "report"
                )
                self._judged[candidate.proposal] = None if objection else read
            except Exception as error:  # its files may yet turn up, and nothing in them may stop this member's own vote
                if is_outage(error):
                    raise
                objection = str(error) or repr(error)
            if objection:
                self._warn(task, f"the proposal of {candidate.proposer} does not hold: {objection}")
        return self._judged.get(candidate.proposal) is not None

    def _warn(self, task: Task, problem: str) -> None:
        if problem not in self._said:
            self._said.add(problem)
            log.warning("task %d: %s", task.id, problem)

    def _endorse_late(self, task: Task, candidate: ProposalWithVotes) -> float:
        """Having voted, a member first gives the others time to join that vote, or two votes would cross."""
        due = self._first_seen.setdefault(candidate.proposal, self._market.clock()) + turn_seconds(task) / 4
        if self._market.clock() < due:
            return due
        try:
            self._endorse(task, candidate)
        except Refused as error:  # it was replaced, or another stood first
            log.info("task %d: %s", task.id, error)
        return NEVER

    def _endorse(self, task: Task, candidate: ProposalWithVotes) -> None:
        """Its own copy may be spoiled, if it is the twin of the motion that was checked."""
        judged = self._judged[candidate.proposal]
        assert judged is not None
        self._send(task, "endorse", candidate.proposal, self._copy(task, *judged), candidate.proposer)
        log.info("task %d: endorsed round %d", task.id, task.round.number)

    def _send(self, task: Task, function: str, proposal: Proposal, copy: VoterFiles, *proposer: str) -> None:
        file, whole = self._task_files.put(task.terms, copy.encode()), (task.progress.history, *proposal)
        self._session.send(self._market.contract(function, task.id, whole, file, *proposer))

    def _copy(self, task: Task, text: str, report: Report) -> VoterFiles:
        """Store this member's own files for a report."""
        result = self.verifier.result(task, task.round, report.verdict)
        for_buyer = not task.round.number or report.best == report.model
        used = task.round.posts.keys() - report.verdict.refusals.keys()
        return VoterFiles(
            report=text,
            model=self._store(task, result.model, report.model, for_buyer),
            best=self._store(task, result.best, report.best, True) if result.best and report.best else None,
            updates=self.verifier.inbox(task, task.round).host(used),
        )

    def _store(self, task: Task, model: bytes, digest: bytes, for_buyer: bool) -> bytes:
        readers = [*self._market.committee_keys(task), *(seat.key for seat in task.seats)]
        readers += [self._task_files.manifest(task).buyer_key] if for_buyer else []
        if (name := (digest, hash(tuple(readers)))) not in self._stored:  # a reorganisation can change the seats
            self._stored[name] = self._task_files.put_sealed(
                task.terms, self._task_files.labels.model(task.id), model, readers
            )
        return self._stored[name]
