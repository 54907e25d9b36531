"""The daemon of `fedmarket trainer run`."""

import hmac
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marketplace.client.ipfs import Storage
from marketplace.client.session import Session
from marketplace.home.atomic_files import write_private
from marketplace.protocol import envelope, merkle
from marketplace.protocol.errors import Unavailable
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import NO_ALLOW_LIST, ZERO_ADDRESS, Phase, Proposal
from marketplace.roles.daemon import NEVER, Daemon, Declined, declining, log
from marketplace.roles.seller.data_cache import DataCache, file_version
from marketplace.roles.seller.joined_data import JoinedData, find_joined
from marketplace.roles.seller.policy import DataSet, Policy
from marketplace.roles.seller.privacy_ledger import PrivacyLedger
from marketplace.roles.seller.task_filter import TaskFilter
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.task import update
from trainer.task.checkpoint import Checkpoint
from trainer.task.update import Update
from trainer.training.exposure import withhold_units
from trainer.training.privacy import Privacy

DIGEST_BYTES = 32


class SeatContext(NamedTuple):
    """What a seller fetches once for a task and uses in every round."""

    opening: Proposal
    initial: Checkpoint


class Seller(Daemon):
    """A data owner: it joins the tasks that its policy allows, and trains and posts whenever its seat is drawn."""

    enrolment = "Joined"
    unhurried = frozenset({"Joined", "Accepted", "Posted", "Proposed", "Endorsed", "Claimed"})
    command = "trainer run"  # it joins the tasks whose pay rule names this command

    def __init__(self, session: Session, policy: Policy, *, device: str = "cpu") -> None:
        super().__init__(session, policy.pay_to)
        if not policy.data:
            raise InputError("there is no data to train on; pass --data FILE, or add [[data]] to the policy")
        if lost := [source.path for source in policy.data if not source.path.exists()]:
            raise InputError(f"there is no file {lost[0]}; check the path")
        self._policy, self._device, self._ledger = policy, device, PrivacyLedger(self.market.chain.folder)
        self._cache = DataCache()
        self._task_filter = TaskFilter(self.market, policy, self._ledger, self._cache, device)
        self._remote = Storage(policy.upload_to) if policy.upload_to else None
        if self._remote:
            self._remote.version()  # a wrong address shows now, not after a stake is locked
        self._contexts: dict[int, SeatContext] = {}

    def run(self) -> None:
        """Tie the privacy that version 1 booked by name to the rows of those names, and then run the loop."""
        for label in self._ledger.without_rows():
            for data in self._policy.data:
                if data.label == label:
                    with suppress(InputError):  # the file's fault is reported when a task needs it
                        self._ledger.add_rows(label, self._cache.fingerprints(data, None, 0))
        if any(data.privacy for data in self._policy.data):
            for label in self._ledger.without_rows():
                log.warning(
                    "the rows of %s are unknown, so the privacy that it spent counts against every data set; "
                    "start once with its file under that name",
                    label,
                )
        super().run()

    def takes_part(self, task: Task) -> bool:
        """Whether this account has a seat in the task."""
        return task.seat_of(self.address) is not None

    def enrol(self, task: Task) -> None:
        """Check the task against the policy, choose a data set for it, and join with the stake."""
        terms = task.terms
        if len(task.seats) == terms.max_sellers:
            raise Declined("every seat is taken")
        if self.address in (terms.buyer, *terms.committee):
            raise Declined("this account is its buyer or sits in its committee")
        self._task_filter.check_terms(task)
        with declining():
            if (needed := self.task_files.manifest(task).spec.pay_rule.seller_command) != self.command:
                raise Declined(f"its pay rule needs sellers that run `fedmarket {needed}`")
            proof = self._proof(task)
        chosen = self._choose(task)
        self.market.committee_keys(task)  # without them no update could be posted, and the stake would be lost
        arguments = (terms, self.session.key, self.payee(task), proof)
        self.session.send(self.market.contract("join", *arguments, deposit=(terms.token, terms.stake)))
        log.info("task %d: joined with %s", task.id, chosen.label)

    def work(self, task: Task) -> float:
        """If this seat is drawn and has not posted yet, train, upload the encrypted update and post it."""
        seat, number = task.seat_of(self.address), task.round.number
        if task.phase != Phase.TRAINING or seat is None or seat in task.round.posts or not task.progress.draws(seat):
            return NEVER
        # The saved update is named after the decision that it builds on, so a restart sends the same one.
        outbox = self._folder(task) / f"{number}-{task.decisions[-1].proposal.report.hex()}.update"
        if not outbox.exists() and not self._train(task, outbox):
            log.warning("task %d: round %d is skipped, as the privacy budget is spent", task.id, number)
            return NEVER
        saved = outbox.read_bytes()
        file = self._upload(task, saved[DIGEST_BYTES:])
        self.session.send(self.market.contract("post", task.id, number, file, saved[:DIGEST_BYTES]))
        log.info("task %d: posted round %d", task.id, number)
        return NEVER

    def payee(self, task: Task) -> str:
        """The only address that can claim the seat's pay. The zero address stands for this account."""
        return ZERO_ADDRESS

    def train(self, task: Task, model: Checkpoint, examples: Examples, seed: int, privacy: Privacy | None) -> Update:
        """Train the round's model on this seller's examples, and return the update."""
        trained = update.train(model, examples, seed=seed, device=self._device, privacy=privacy)
        return trained if privacy else self.withhold_units(model, examples, trained)

    def withhold_units(self, model: Checkpoint, examples: Examples, trained: Update) -> Update:
        """An update without the changes from which one of the examples could be read."""
        spec = model.spec
        delta = withhold_units(spec.graph, model.weights, trained.delta, examples, spec.training, self._device)
        return replace(trained, delta=delta)

    def rank(self, task: Task) -> int:
        """Sellers get their turn to close a task after all the members, in the order of their seats."""
        return len(task.members) + (task.seat_of(self.address) or 0)

    def forget(self, task: Task) -> None:
        """Drop the task's loaded data, and delete its saved choice of data and its last update."""
        self._contexts.pop(task.id, None)
        if not self._contexts:
            self._cache.drop_idle()
        shutil.rmtree(self._folder(task), ignore_errors=True)

    def release(self, task: Task) -> None:
        """Unpin the task's files here, on the `upload_to` node and at the pinning service."""
        super().release(task)
        pin = self.task_files.pin_name(task.terms)
        if self._remote:
            self._remote.release(pin)
        if self._policy.pinning_service:
            (self._remote or self.task_files.storage).release_remotely(self._policy.pinning_service, pin)

    def _proof(self, task: Task) -> list[bytes]:
        if task.terms.allow_list == NO_ALLOW_LIST:
            return []
        leaves = [merkle.seller_leaf(seller) for seller in self.task_files.manifest(task).allowed]
        if (mine := merkle.seller_leaf(self.address)) not in leaves or merkle.root(leaves) != task.terms.allow_list:
            raise Declined("this account is not on its allow-list")
        return merkle.proof(leaves, leaves.index(mine))

    def _choose(self, task: Task) -> DataSet:
        chosen = self._task_filter.choose(task, self.task_files.manifest(task).spec)
        joined = JoinedData.of(chosen, self._fingerprints(task, chosen))
        write_private(self._folder(task) / "choice.json", joined.encode())
        return chosen

    def _chosen(self, task: Task) -> DataSet:
        path = self._folder(task) / "choice.json"
        if not path.exists():  # the seat was taken from another machine
            self._task_filter.check_terms(task)
            return self._choose(task)
        chosen, change = find_joined(path, self._policy.data, partial(self._fingerprints, task))
        if change:
            log.warning("task %d: %s; training on it as it is now", task.id, change)
        return chosen

    def _fingerprints(self, task: Task, data: DataSet) -> np.ndarray:
        return self._cache.fingerprints(
            data, self.task_files.manifest(task).spec.recipe, self._task_filter.patience(task)
        )

    def _initial_model(self, task: Task) -> Checkpoint:
        context, opening = self._contexts.get(task.id), task.decisions[0].proposal
        if context is None or context.opening != opening:
            initial = self.task_files.initial_model(task, self.session.account.box_key)
            context = self._contexts[task.id] = SeatContext(opening, initial)
        return context.initial

    def _train(self, task: Task, outbox: Path) -> bool:
        """Train, and save the digest and the encrypted update in `outbox`. False if the privacy budget is spent."""
        key = self.session.account.box_key
        model = self.task_files.model(task, key, self._initial_model(task))
        label, spec = self.task_files.labels.update(task.id, task.round.number, self.address), model.spec
        # The seed is secret, and the same after a crash. Private training ignores it and draws fresh noise.
        seed = int.from_bytes(hmac.digest(bytes(key), f"{label}/{outbox.name}".encode(), "sha256")[:7])
        data = self._chosen(task)
        version = file_version(data)
        prints = self._task_filter.private_rows(task, data)

        def train(examples: Examples) -> Update | None:
            if file_version(data) != version:
                raise Unavailable(f"{data.path} changed while it was read; it will be read again")
            rows = self._task_filter.count_rows(spec, data, examples)
            allowed = self._ledger.allows(data, prints, spec.training, rows)
            return self.train(task, model, examples, seed, data.privacy) if allowed else None

        trained = self._cache.use(data, spec.recipe, model.statistics, self._task_filter.patience(task), train)
        if trained is None:
            return False
        payload = trained.dumps()
        sealed = envelope.seal(label, payload, self.market.committee_keys(task))
        for older in outbox.parent.glob("*.update"):
            older.unlink()
        # It is saved before it is booked, or each try on a full disk would spend privacy. Only `outbox` is ever sent.
        unbooked = outbox.with_name("unbooked.update")
        write_private(unbooked, envelope.digest(label, payload) + sealed)
        if not self._ledger.spend(data, prints, spec.training, trained.samples):
            return False  # another task spent the rest meanwhile
        unbooked.replace(outbox)
        return True

    def _upload(self, task: Task, sealed: bytes) -> bytes:
        """Store an update where the committee can get it, and return its IPFS name."""
        pin, storage = self.task_files.pin_name(task.terms), self._remote or self.task_files.storage
        file = storage.put(sealed, pin)
        if self._remote and not storage.holds(file):
            raise Unavailable(f"{storage.name} did not keep the update; check upload_to")
        if self._policy.pinning_service:
            storage.pin_remotely(file, self._policy.pinning_service, pin)
        return file

    def _folder(self, task: Task) -> Path:
        return self.market.chain.folder / "state" / "seats" / f"{self.market.name}-{self.address}" / str(task.id)
