"""Sellers and members that a test moves by hand, and that need not be honest."""

import json
import os
import pickle

import torch

from marketplace.protocol import envelope
from marketplace.protocol.messages import Copy, proposal_of
from marketplace.protocol.terms import ZERO_ADDRESS
from marketplace.roles.aggregator.verifier import Referee
from trainer import data
from trainer.data.source import Source
from trainer.task import update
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
        self.rig, self.name, self.party = rig, name, rig.party(name)
        self.library, self.market = self.party.library, self.party.market

    def join(self, task):
        terms = task.terms
        arguments = (terms, self.party.key, ZERO_ADDRESS, [])
        self.party.send(self.market.contract("join", *arguments, deposit=(terms.token, terms.stake)))

    def train(self, task):
        key = self.party.account.box_key
        model = self.library.model(task, key, self.library.initial_model(task, key))
        rows = data.load(Source(path=self.rig.folder / f"{self.name}.npz"), model.spec.recipe, model.statistics)
        return update.train(model, rows, seed=task.round.number)

    def seal(self, task, payload=None, readers=None):
        """The ciphertext and the digest of this payload, or of an honest update."""
        payload = payload or self.train(task).dumps()
        label = self.library.labels.update(task.id, task.round.number, self.party.address)
        readers = [self.market.key_of(member) for member in readers or task.terms.committee]
        return envelope.seal(label, payload, readers), envelope.digest(label, payload)

    def announce(self, task, file, digest):
        self.party.send(self.market.contract("post", task.id, task.round.number, file, digest))

    def post(self, task, payload=None, readers=None):
        sealed, digest = self.seal(task, payload, readers)
        self.announce(task, self.library.put(task.terms, sealed), digest)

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
    made = seller.rig.devnet.ipfs.run("add", "-rQ", "--cid-version=1", "--cid-base=base16", str(folder))
    seller.announce(task, bytes.fromhex(made.strip()[-64:]), NOWHERE)


# What a seller does with its turn, and words of the reason that the task must then show.
BAD_POSTS = {
    "silent": (lambda seller, task: None, "posted nothing"),
    "missing file": (lambda seller, task: seller.announce(task, NOWHERE, NOWHERE), "could not be fetched"),
    "another's file": (_copy_another, "another task, round or sender"),
    "oversized": (lambda seller, task: seller.post(task, bytes(2**21)), "at most"),
    "folder": (_post_folder, "not a file"),
    "pickle": (lambda s, task: s.post(task, pickle.dumps(Canary(s.rig.folder / "unpickled"))), "safetensors"),
    "surrogate": (_post_surrogate, "safetensors"),
    "wrong digest": (lambda s, t: s.announce(t, s.library.put(t.terms, s.seal(t)[0]), NOWHERE), "digest"),
    "wrong shapes": (lambda seller, task: seller.post_changed(task, lambda each: each[1:]), "shape"),
    "NaN": (lambda seller, task: seller.post_changed(task, lambda each: each * torch.nan), "NaN"),
    "zeros": (lambda seller, task: seller.post_changed(task, torch.zeros_like), "empty"),
    "huge": (lambda seller, task: seller.post_changed(task, lambda each: each * 1e17), "oversized"),
}


class HandMember:
    """It works each round out as an honest member does, and then votes as it is told."""

    def __init__(self, rig, name):
        self.party = rig.party(name)
        self.library, self.market, self.address = self.party.library, self.party.market, self.party.address
        self._referee = None

    def accept(self, task):
        self.party.send(self.market.contract("accept", task.terms, deposit=(task.terms.token, task.terms.bond)))

    def referee(self, task):
        if self._referee is None or not self._referee.follows(task):
            self._referee = Referee(self.library, task, self.party.account.box_key)
        self._referee.catch_up(task)
        self._referee.inbox(task, task.round).gather(60, patient=False)
        return self._referee

    def truth(self, task):
        return self.referee(task).report(task, task.round)

    def copy(self, task, report, *, model=None):
        """Good files for the report, which every party can read. `model` takes the place of the true one."""
        referee, manifest = self.referee(task), self.library.manifest(task)
        result = referee.result(task, task.round, report.verdict)
        readers = [*self.market.committee_keys(task), *(seat.key for seat in task.seats), manifest.buyer_key]
        label = self.library.labels.model(task.id)
        current, best = (
            each and self.library.put_sealed(task.terms, label, model or each, readers)
            for each in (result.model, result.best)
        )
        updates = referee.inbox(task, task.round).host(task.round.posts.keys() - report.verdict.refusals.keys())
        return Copy(report=report.encode().decode(), model=current, best=best, updates=updates)

    def propose(self, task, report=None, copy=None):
        """`copy` is a Copy, or any bytes."""
        report = report or self.truth(task)
        seats = len(task.seats) if task.round.number else 0
        proposal = proposal_of(report.encode().decode(), report, self.referee(task).spec.metric, seats)
        self._vote(task, "propose", proposal, copy or self.copy(task, report))

    def endorse(self, task, motion, copy=None):
        copy = copy or self.copy(task, self.library.report(task, motion))
        self._vote(task, "endorse", motion.proposal, copy, motion.proposer)

    def _vote(self, task, function, proposal, copy, *proposer):
        file = self.library.put(task.terms, copy if isinstance(copy, bytes) else copy.encode())
        self.party.send(self.market.contract(function, task.id, (task.progress.history, *proposal), file, *proposer))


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
    truth, stale = liar.truth(task), liar.referee(task).state.current.dump_trained()
    digest = envelope.digest(liar.library.labels.model(task.id), stale)
    lie = truth.model_copy(update={"model": digest, "best": truth.best and digest})
    liar.propose(task, lie, liar.copy(task, lie, model=stale))


def _leave_out_a_seller(liar, task):
    """All else follows honestly from the claim that one file was unreadable."""
    inbox = liar.referee(task).inbox(task, task.round)
    hidden = inbox.updates.pop(seat := min(inbox.updates))
    liar.propose(task)
    inbox.updates[seat] = hidden


def _keep_replacing(liar, task):
    truth = liar.truth(task)
    liar.propose(task, truth)
    _lie_about_the_score(liar, task)


# Proposals that must not stand, and words of the objection to each.
LIES = {
    "score": (_lie_about_the_score, "its score is"),
    "points": (_lie_about_the_points, "points do not follow"),
    "model": (_lie_about_the_model, "models do not follow"),
    "left out": (_leave_out_a_seller, "leaves out the update"),
    "replaced": (_keep_replacing, "its score is"),
    "no report": (lambda liar, task: liar.propose(task, restated(liar.truth(task), score=0.0), b"{"), "be read"),
}
