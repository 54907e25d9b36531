"""Sellers and members that a test moves by hand, and that need not be honest."""

import json
import os
import pickle

import torch

from marketplace.protocol import envelope
from marketplace.protocol.messages import VoterFiles, proposal_of
from marketplace.protocol.terms import ZERO_ADDRESS
from marketplace.roles.aggregator.verifier import Verifier
from trainer import data
from trainer.data.source import Source
from trainer.task import update
from trainer.task.refusal import Refusal
from trainer.task.update import Update

NOWHERE = bytes(range(32))  # a file that no node has


class Canary:
    """Unpickling this makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class HandSeller:
    def __init__(self, rig, name):
        self.rig, self.name, self.session = rig, name, rig.session(name)
        self.task_files, self.market = self.session.task_files, self.session.market

    def join(self, task):
        terms = task.terms
        arguments = (terms, self.session.key, ZERO_ADDRESS, [])
        self.session.send(self.market.contract("join", *arguments, deposit=(terms.token, terms.stake)))

    def train(self, task):
        key = self.session.account.box_key
        model = self.task_files.model(task, key, self.task_files.initial_model(task, key))
        rows = data.load(Source(path=self.rig.folder / f"{self.name}.npz"), model.spec.recipe, model.statistics)
        return update.train(model, rows, seed=task.round.number)

    def seal(self, task, payload=None, readers=None):
        """The ciphertext and the digest of this payload, or of an honest update."""
        payload = payload or self.train(task).dumps()
        label = self.task_files.labels.update(task.id, task.round.number, self.session.address)
        readers = [self.market.key_of(member) for member in readers or task.terms.committee]
        return envelope.seal(label, payload, readers), envelope.digest(label, payload)

    def announce(self, task, file, digest):
        self.session.send(self.market.contract("post", task.id, task.round.number, file, digest))

    def post(self, task, payload=None, readers=None):
        sealed, digest = self.seal(task, payload, readers)
        self.announce(task, self.task_files.put(task.terms, sealed), digest)

    def post_changed(self, task, change):
        honest = self.train(task)
        self.post(task, Update(honest.samples, {name: change(each) for name, each in honest.delta.items()}).dumps())


def _copy_another(seller, task):
    seller.announce(task, *next(iter(seller.rig.task(task.id).round.posts.values())))


def _post_surrogate(seller, task):
    header = json.dumps({"__metadata__": {"fedmarket": "\ud800"}}).encode()
    seller.post(task, len(header).to_bytes(8, "little") + header)


def _post_folder(seller, task):
    folder = seller.rig.folder / "folder"
    folder.mkdir(exist_ok=True)
    made = seller.rig.ipfs_of(seller.name).run("add", "-rQ", "--cid-version=1", "--cid-base=base16", str(folder))
    seller.announce(task, bytes.fromhex(made.strip()[-64:]), NOWHERE)


# What a seller does with its turn, and the reason that the task must then show.
BAD_POSTS = {
    "silent": (lambda seller, task: None, Refusal.ABSENT),
    "missing file": (lambda seller, task: seller.announce(task, NOWHERE, NOWHERE), Refusal.UNREACHABLE),
    "another's file": (_copy_another, Refusal.UNREADABLE),
    "oversized": (lambda seller, task: seller.post(task, bytes(2**21)), Refusal.UNREADABLE),
    "folder": (_post_folder, Refusal.UNREADABLE),
    "pickle": (lambda s, task: s.post(task, pickle.dumps(Canary(s.rig.folder / "unpickled"))), Refusal.MALFORMED),
    "surrogate": (_post_surrogate, Refusal.MALFORMED),
    "wrong digest": (lambda s, t: s.announce(t, s.task_files.put(t.terms, s.seal(t)[0]), NOWHERE), Refusal.UNREADABLE),
    "wrong shapes": (lambda seller, task: seller.post_changed(task, lambda each: each[1:]), Refusal.MALFORMED),
    "NaN": (lambda seller, task: seller.post_changed(task, lambda each: each * torch.nan), Refusal.NOT_FINITE),
    "zeros": (lambda seller, task: seller.post_changed(task, torch.zeros_like), Refusal.EMPTY),
    "huge": (lambda seller, task: seller.post_changed(task, lambda each: each * 1e30), Refusal.TOO_LARGE),
}


class HandMember:
    """It works each round out as an honest member does, and then votes as it is told."""

    def __init__(self, rig, name):
        self.session = rig.session(name)
        self.task_files, self.market, self.address = self.session.task_files, self.session.market, self.session.address
        self._verifier = None

    def accept(self, task):
        self.session.send(self.market.contract("accept", task.terms, deposit=(task.terms.token, task.terms.bond)))

    def verifier(self, task):
        if self._verifier is None or not self._verifier.follows(task):
            self._verifier = Verifier(self.task_files, task, self.session.account.box_key)
        self._verifier.catch_up(task)
        self._verifier.inbox(task, task.round).gather(60, patient=False)
        return self._verifier

    def truth(self, task):
        return self.verifier(task).report(task, task.round)

    def copy(self, task, report, *, model=None):
        """Good files for the report, which every party can read. `model` takes the place of the true one."""
        verifier, manifest = self.verifier(task), self.task_files.manifest(task)
        result = verifier.result(task, task.round, report.verdict)
        readers = [*self.market.committee_keys(task), *(seat.key for seat in task.seats), manifest.buyer_key]
        label = self.task_files.labels.model(task.id)
        current, best = (
            each and self.task_files.put_sealed(task.terms, label, model or each, readers)
            for each in (result.model, result.best)
        )
        updates = verifier.inbox(task, task.round).host(task.round.posts.keys() - report.verdict.refusals.keys())
        return VoterFiles(report=report.encode().decode(), model=current, best=best, updates=updates)

    def propose(self, task, report=None, copy=None):
        """Propose `report`, by default the true one. `copy` is a VoterFiles, or any bytes."""
        report = report or self.truth(task)
        seats = len(task.seats) if task.round.number else 0
        proposal = proposal_of(report.encode().decode(), report, self.verifier(task).spec.metric, seats)
        self.vote(task, "propose", proposal, copy or self.copy(task, report))

    def endorse(self, task, candidate, copy=None):
        copy = copy or self.copy(task, self.task_files.report(task, candidate))
        self.vote(task, "endorse", candidate.proposal, copy, candidate.proposer)

    def vote(self, task, function, proposal, copy, *proposer):
        file = self.task_files.put(task.terms, copy if isinstance(copy, bytes) else copy.encode())
        self.session.send(self.market.contract(function, task.id, (task.progress.history, *proposal), file, *proposer))


def restated(report, **changes):
    return report.model_copy(update={"verdict": report.verdict.model_copy(update=changes)})


def _lie_about_the_score(liar, task):
    truth = liar.truth(task)
    score = truth.verdict.score + 0.02
    liar.propose(task, restated(truth, score=score, best_score=max(score, truth.verdict.best_score)))


def _lie_about_the_points(liar, task):
    truth = liar.truth(task)
    points = truth.verdict.points
    liar.propose(task, restated(truth, points=points | {0: 0, 1: points.get(0, 0) + points.get(1, 0) + 1}))


def _lie_about_the_model(liar, task):
    truth, stale = liar.truth(task), liar.verifier(task).state.current.dump_trained()
    digest = envelope.digest(liar.task_files.labels.model(task.id), stale)
    lie = truth.model_copy(update={"model": digest, "best": truth.best and digest})
    liar.propose(task, lie, liar.copy(task, lie, model=stale))


def _lie_about_the_price(liar, task):
    """The verdict is true, and the contract is given a better score than it holds."""
    truth = liar.truth(task)
    liar.propose(task, truth.model_copy(update={"priced": truth.priced + 1}))


def _leave_out_a_seller(liar, task):
    """All else follows honestly from the claim that one file was unreadable."""
    inbox = liar.verifier(task).inbox(task, task.round)
    hidden = inbox.updates.pop(seat := min(inbox.updates))
    liar.propose(task)
    inbox.updates[seat] = hidden


def _pad_the_report(liar, task):
    """The report is true. Enough spaces after it would leave no room for an endorser's own files."""
    truth = liar.truth(task)
    text = truth.encode().decode() + " " * 100
    proposal = proposal_of(text, truth, liar.verifier(task).spec.metric, len(task.seats))
    liar.vote(task, "propose", proposal, liar.copy(task, truth).model_copy(update={"report": text}))


def _keep_replacing(liar, task):
    truth = liar.truth(task)
    liar.propose(task, truth)
    _lie_about_the_score(liar, task)


# Proposals that must not stand, and words of the objection to each.
LIES = {
    "score": (_lie_about_the_score, "it has another score"),
    "points": (_lie_about_the_points, "points or statements that do not follow"),
    "model": (_lie_about_the_model, "models do not follow"),
    "priced": (_lie_about_the_price, "score that it gives the contract does not follow"),
    "padded": (_pad_the_report, "not written as members write one"),
    "left out": (_leave_out_a_seller, "leaves out the update"),
    "replaced": (_keep_replacing, "it has another score"),
    "no report": (lambda liar, task: liar.propose(task, restated(liar.truth(task), score=0.0), b"{"), "be read"),
}
