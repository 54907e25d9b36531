"""The daemon of `fedmarket aggregator run`."""

from dataclasses import dataclass
from decimal import Decimal

from marketplace.client.session import Session
from marketplace.protocol import envelope
from marketplace.protocol.goal_check import check_goal
from marketplace.protocol.messages import MAX_MANIFEST_BYTES
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase
from marketplace.roles.aggregator.verifier import Verifier
from marketplace.roles.aggregator.voter import Voter
from marketplace.roles.daemon import NEVER, Daemon, Declined, declining, log
from marketplace.roles.trust import Trust
from trainer.task.spec import MAX_BUNDLE_BYTES
from trainer.valuation import cluster


@dataclass(frozen=True)
class Conditions:
    """Which tasks an aggregator accepts. Amounts are in whole tokens.

    Buyers must be trusted, because one could make a task too heavy to decide in time and so cost the member its bond.
    """

    buyers: Trust
    least_fee: Decimal = Decimal(0)
    max_bond: Decimal | None = None


class Aggregator(Daemon):
    """A committee member: it accepts the tasks that name it, and votes on each of their rounds."""

    enrolment = "Accepted"

    def __init__(
        self,
        session: Session,
        conditions: Conditions,
        *,
        pay_to: str | None = None,
        device: str = "cpu",
        scheduler: str | None = None,
    ) -> None:
        super().__init__(session, pay_to)
        if scheduler:  # a wrong address must fail now, before a bond is at stake
            cluster.connect(scheduler).close()
        self._conditions, self._device, self._scheduler = conditions, device, scheduler
        self._voters: dict[int, Voter] = {}

    def takes_part(self, task: Task) -> bool:
        """Whether this account has accepted the task."""
        return self.address in task.members

    def enrol(self, task: Task) -> None:
        """If the task names this member, check its terms and goal, pin its files, and accept with the bond."""
        terms = task.terms
        if self.address not in terms.committee:
            return
        self._check_terms(task)
        with declining():
            verifier = self._voter(task).verifier
            check_goal(terms, verifier.state)
            bundle, pin = self.task_files.manifest(task).job, self.task_files.pin_name(terms)
            for file, limit in ((terms.manifest, MAX_MANIFEST_BYTES), (bundle, MAX_BUNDLE_BYTES + envelope.OVERHEAD)):
                self.task_files.storage.keep(file, limit, pin)  # so that the buyer may go offline
        self.market.committee_keys(task)  # without them no vote could be cast, and the bond would be lost
        self.session.send(self.market.contract("accept", terms, deposit=(terms.token, terms.bond)))
        log.info("task %d: accepted", task.id)

    def work(self, task: Task) -> float:
        """Vote if a vote is due, and return when to look again."""
        return NEVER if task.phase == Phase.ENROLLING else self._voter(task).step(task)

    def rank(self, task: Task) -> int:
        """Members get their turn to close a task in the order in which they vote."""
        return task.voting_order().index(self.address)

    def forget(self, task: Task) -> None:
        """Drop the task's models and updates from memory."""
        self._voters.pop(task.id, None)

    def _check_terms(self, task: Task) -> None:
        terms, conditions = task.terms, self._conditions
        if terms.buyer not in conditions.buyers:
            raise Declined(f"its buyer {terms.buyer} is not trusted; add it with --trust")
        token = self.market.token(task)
        if token.whole(fee := terms.fee // len(terms.committee)) < conditions.least_fee:
            raise Declined(f"it pays a member {token.text(fee)} a round, under --least-fee")
        if conditions.max_bond is not None and token.whole(terms.bond) > conditions.max_bond:
            raise Declined(f"its bond of {token.text(terms.bond)} is over --max-bond")

    def _voter(self, task: Task) -> Voter:
        voter = self._voters.get(task.id)
        if voter is None or not voter.verifier.follows(task):
            verifier = Verifier(self.task_files, task, self.session.account.box_key, self._device, self._scheduler)
            voter = self._voters[task.id] = Voter(self.session, verifier)
        return voter
