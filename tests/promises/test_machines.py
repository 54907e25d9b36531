"""One trade between unlike machines, each with an IPFS node of its own."""

import os
import sys

import numpy as np
import pytest
import torch

from marketplace.protocol import envelope
from marketplace.protocol.messages import VoterFiles
from marketplace.roles.aggregator.verifier import Verifier
from tests.promises.operators import Machines
from tests.promises.rig import DAY, Interpreter
from tests.trading import MEMBERS
from trainer.base.errors import InputError
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.task.update import Update

HARDWARE = {
    "aggregator-1": {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "OPENBLAS_CORETYPE": "Nehalem"},
    "aggregator-2": {"OMP_NUM_THREADS": "3", "MKL_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"},
}
ROUNDS = 3


class UnlikeMachines(Machines):
    def start(self, name, *command):
        if name not in HARDWARE:
            return super().start(name, *command)
        environment = os.environ | HARDWARE[name] | {"FEDMARKET_HOME": str(self.machine(name))}
        with (self.folder / f"{name}.log").open("ab") as log:
            words = [sys.executable, "-m", "marketplace", *self.command(name)]
            self.processes[name] = Interpreter(words, env=environment, stdout=log, stderr=log)
        return None


@pytest.fixture(scope="module")
def traded(devnet, tmp_path_factory):
    """All three members must agree, on a score whose last digits depend on the kernels."""
    with UnlikeMachines(devnet, tmp_path_factory.mktemp("machines")) as rig:
        rig.start_all(*MEMBERS)
        top = {"metric": "log_loss", "model": {"architecture": "mlp", "hidden": [64, 64]}}
        path = rig.task_file(top=top, target=0.001, rounds=ROUNDS, quorum=3, keep_time=7 * DAY)
        number = rig.market.index.count() + 1
        rig.complete("buyer", "task", "publish", path)
        rig.reach(number, lambda task: len(task.members) == 3)
        rig.nodes["buyer"].stop()
        rig.start_all(*rig.sellers)
        task = rig.finish(number)
        rig.nodes["buyer"].start()
        rig.connect("buyer")
        rig.task_files.storage = rig.storages[MEMBERS[0]]
        yield rig, task


def copies(rig, task):
    files = [[rig.task_files.storage.get(file, 2**20) for file in each.copies.values()] for each in task.decisions]
    return [[VoterFiles.parse(raw, "a copy") for raw in votes] for votes in files]


def test_members_with_other_threads_and_kernels_endorse_the_first_proposal(traded):
    _, task = traded
    assert len({decision.proposer for decision in task.decisions[1:]}) == 3
    assert [[len(candidate.copies) for candidate in played.candidates] for played in task.rounds[:-1]] == [[3]] * (
        ROUNDS + 1
    )


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="this processor has no other kernels"
)
def test_those_members_do_compute_other_numbers(traded):
    rig, task = traded
    verifier = Verifier(rig.task_files, task, rig.session(MEMBERS[2]).account.box_key)
    for played in task.rounds[:-1]:
        if played.number and played.decision.proposer == rig.address["aggregator-1"]:
            break
        verifier.apply(task, played)
    verifier.inbox(task, played).gather(60, patient=False)
    assert verifier.report(task, played).verdict != rig.task_files.report(task, played.decision).verdict


def test_each_file_opens_for_its_own_readers_alone(traded):
    rig, task = traded
    labels, manifest = rig.task_files.labels, rig.task_files.manifest(task)

    def readers(file, digest, label):
        sealed, found = rig.task_files.storage.get(file, 2**24), set()
        for name in rig.address:
            try:
                envelope.unseal(label, sealed, rig.session(name).account.box_key, digest)
                found.add(name)
            except InputError:
                pass
        assert envelope.HEAD.unpack_from(sealed)[2] == len(found)
        return found

    assert readers(manifest.job, manifest.job_digest, labels.bundle(task.terms.buyer, task.terms.salt)) == set(MEMBERS)
    for played, votes in zip(task.rounds, copies(rig, task), strict=False):
        for seat, post in played.posts.items():
            label = labels.update(task.id, played.number, task.seats[seat].seller)
            for file in (post.file, *(copy.updates[seat] for copy in votes)):
                assert readers(file, post.digest, label) == set(MEMBERS)
        report = rig.task_files.report(task, played.decision)
        if report.best:
            assert all(readers(copy.best, report.best, labels.model(task.id)) == rig.address.keys() for copy in votes)
    assert report.best


def test_no_ipfs_repository_or_chain_shows_weights_or_data(traded):
    rig, task = traded
    key, bundle = rig.session(MEMBERS[0]).account.box_key, ValidationBundle.from_file(rig.folder / "task.toml")
    secrets = [
        bundle.validation.x,
        *(np.load(rig.folder / f"{name}.npz")["x"] for name in ("validation", *rig.sellers)),
    ]
    models = [bundle.checkpoint.weights, rig.task_files.model(task, key, bundle.checkpoint).weights]
    for played in task.rounds:
        for seat, post in played.posts.items():
            label = rig.task_files.labels.update(task.id, played.number, task.seats[seat].seller)
            models.append(Update.loads(bundle.spec, rig.task_files.get_sealed(*post, label, key, 2**24)).delta)
    secrets += [tensor.numpy() for weights in models for tensor in weights.values() if tensor.numel() > 100]
    pieces = {raw[at : at + 16] for raw in (each.tobytes() for each in secrets) for at in range(0, 512, 64)}
    pieces = {piece for piece in pieces if len(set(piece)) > 8} | {b'"data_offsets"'}
    assert len(pieces) > 100 and sum(piece in bundle.dumps() for piece in pieces) > 10  # the search does find plaintext

    files = [path for node in rig.nodes.values() for path in node.repository.rglob("*") if path.is_file()]
    logs = rig.chain.rpc("eth_getLogs", {"fromBlock": "0x0"})
    public = b"".join([*(path.read_bytes() for path in files), *(bytes.fromhex(log["data"][2:]) for log in logs)])
    assert public.count(envelope.MAGIC) > 50 and b"Simulated blobs" in public
    assert not [piece for piece in pieces if piece in public]


def test_files_stay_pinned_for_the_stated_time_and_are_then_released(traded):
    rig, task = traded
    pinned = {name: rig.pins(name) for name in rig.nodes}
    assert all(pinned.values())
    rig.skip(6 * DAY)
    for name in rig.sellers:
        rig.nodes[name].stop(kill=True)
    for name in ("buyer", *MEMBERS):
        rig.storages[name]._request("/repo/gc", decoder="none")

    rig.complete("buyer", "task", "fetch", task.id, "--out", rig.folder / "model.safetensors")
    assert Checkpoint.loads((rig.folder / "model.safetensors").read_bytes()).spec.metric == "log_loss"
    rig.complete("buyer", "claim")
    assert rig.run("audit", task.id, "--account", MEMBERS[0], "--ipfs", rig.nodes[MEMBERS[0]].url, "--json")["holds"]
    for name in rig.sellers:
        rig.nodes[name].start()
    assert {name: rig.pins(name) for name in rig.nodes} == pinned

    rig.skip(DAY + 1)
    rig.complete("buyer", "claim")
    rig.until(lambda: not any(map(rig.pins, rig.nodes)))
    assert rig.unaccounted(task.id) == 0
