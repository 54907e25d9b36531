"""Whether a seller takes a task, and with which data. Each refusal names the setting that would change it."""

import numpy as np
import psutil

from marketplace.client.market import Market
from marketplace.home import keystore
from marketplace.protocol import settlement
from marketplace.protocol.task_state import Task
from marketplace.roles.daemon import Declined, DeclinedForNow
from marketplace.roles.seller.data_cache import DataCache
from marketplace.roles.seller.policy import DataSet, Policy
from marketplace.roles.seller.privacy_ledger import PrivacyLedger
from marketplace.roles.trust import Trust
from trainer import data, training
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.task.spec import Spec
from trainer.training import exposure, privacy

TIME_MARGIN = 2  # a round must last this many times what training takes, to leave room for the files


class TaskFilter:
    """Applies a seller's policy to tasks."""

    def __init__(self, market: Market, policy: Policy, ledger: PrivacyLedger, cache: DataCache, device: str) -> None:
        self._cache = cache
        self._market, self._policy, self._ledger, self._device = market, policy, ledger, device
        self._buyers = Trust(policy.buyers, market.chain, "buyer")
        self._aggregators = Trust(policy.aggregators, market.chain, "aggregator")
        self._tokens = {keystore.address_of(token) for token in policy.tokens}

    def check_terms(self, task: Task) -> None:
        """Raise Declined unless the task's parties, token, stake and pay suit the policy. This reads no files."""
        terms, policy = task.terms, self._policy
        if terms.buyer not in self._buyers:
            raise Declined(f"its buyer {terms.buyer} is not trusted; add it to buyers, or with --trust")
        if terms.buyer in terms.committee:
            raise Declined("its buyer sits in its committee, where it could read the updates and pay nothing")
        if strangers := [member for member in terms.committee if member not in self._aggregators]:
            raise Declined(f"its member {strangers[0]} is not trusted; add it to aggregators, or with --trust")
        if (fewest := min(terms.min_sellers, terms.per_round)) < policy.least_sellers:
            raise Declined(f"a round may have only {fewest} sellers, under least_sellers of {policy.least_sellers}")
        if self._tokens and terms.token not in self._tokens:
            raise Declined(f"it pays in {terms.token}, which is not in tokens")
        token = self._market.token(task)
        if token.whole(terms.stake) > policy.max_stake:
            raise Declined(f"its stake of {token.text(terms.stake)} is over max_stake of {policy.max_stake}")
        if token.whole(pay := settlement.guaranteed_pay(task) // terms.max_sellers) < policy.least_pay:
            raise Declined(f"it guarantees {token.text(pay)} a seat, under least_pay of {policy.least_pay}")

    def choose(self, task: Task, spec: Spec) -> DataSet:
        """The first data set that fits the task's model, time limit and privacy budget.

        Raises DeclinedForNow if none does, since a file can be mended, and memory and cores can come free.
        """
        if spec.graph.parameters > self._policy.max_parameters:
            raise Declined(f"its model has {spec.graph.parameters:,} parameters, over max_parameters")
        reasons = []
        for candidate in self._policy.data:
            try:
                self._check_fit(task, spec, candidate)
                return candidate
            except InputError as reason:
                reasons.append(f"{candidate.label}: {reason}")
        raise DeclinedForNow(" | ".join(reasons))

    def count_rows(self, spec: Spec, candidate: DataSet, examples: Examples) -> int:
        """The number of examples. Raises InputError if they are too few for the task, or to hide in an update."""
        if (rows := len(examples)) < spec.min_samples:
            raise InputError(f"it has {rows:,} usable rows and the task wants {spec.min_samples:,}")
        if not candidate.privacy:
            exposure.require_enough_rows(examples, spec.training, self._policy.least_rows)
        return rows

    def private_rows(self, task: Task, candidate: DataSet) -> np.ndarray:
        """The fingerprints by which the privacy ledger knows a data set. One without privacy needs none."""
        return self._cache.fingerprints(candidate, None, self.patience(task)) if candidate.privacy else np.empty(0)

    def patience(self, task: Task) -> float:
        """How many seconds a task can wait for memory: a quarter of those left until its deadline."""
        return ((task.progress.deadline(task.now) or 0) - self._market.clock()) / 4

    def _check_fit(self, task: Task, spec: Spec, candidate: DataSet) -> None:
        rows = self._cache.inspect(
            candidate,
            (spec.recipe.encode(), spec.training, spec.min_samples, candidate.privacy),
            self.patience(task),
            lambda: self.count_rows(spec, candidate, data.load(candidate, spec.recipe, None)),
        )
        if candidate.privacy and (obstacle := privacy.unsupported(spec.graph)):
            raise Declined(obstacle)
        if candidate.privacy and spec.recipe.scaling == "site":
            raise Declined("each site scales its own rows, which privacy's noise does not cover")
        if not self._ledger.allows(candidate, self.private_rows(task, candidate), spec.training, rows):
            raise Declined("its privacy budget is spent")
        cost = training.estimate(spec.graph, spec.training, rows, self._device, privacy=candidate.privacy)
        if cost.seconds * TIME_MARGIN > task.terms.round_time:
            raise Declined(
                f"training takes about {cost.seconds:.0f} s, too long for rounds of {task.terms.round_time} s"
            )
        if self._policy.max_round_time is not None and cost.seconds > self._policy.max_round_time:
            raise Declined(f"training takes about {cost.seconds:.0f} s a round, over max_round_time")
        if self._device == "cpu" and cost.bytes > psutil.virtual_memory().available + self._cache.bytes_held:
            raise Declined(f"training needs about {cost.bytes / 1e9:.1f} GB of memory, more than is free")
