import pickle
from dataclasses import replace

import pytest
import torch

from tests.round.small import times
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.round.state import Record
from trainer.round.verdict import MAX_REFUSAL, MAX_SEATS, MAX_VERDICT_BYTES, Finding, Statement, Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.task.spec import Spec
from trainer.task.update import Update


@pytest.mark.parametrize("name", ["digits", "slopes"])
def test_a_job_and_its_model_survive_the_trip(name, request):
    job = request.getfixturevalue(name).job
    spec = Spec.parse(job.spec.encode(), "the manifest")
    again = ValidationBundle.loads(spec, job.dumps())
    assert again.dumps() == job.dumps()
    assert (again.validation.x == job.validation.x).all()
    assert len(job.checkpoint.dumps()) <= spec.max_checkpoint_bytes
    assert job.checkpoint.with_trained(again.checkpoint.dump_trained()).dumps() == job.checkpoint.dumps()


def test_files_of_another_task_are_refused(digits, slopes):
    with pytest.raises(InputError, match="another task"):
        ValidationBundle.loads(slopes.job.spec, digits.job.dumps())
    with pytest.raises(InputError, match="another task"):
        Checkpoint.loads(digits.job.checkpoint.dumps(), digits.job.spec.model_copy(update={"min_samples": 11}))
    with pytest.raises(InputError, match="holds no model"):
        ValidationBundle.loads(digits.job.spec, tensors.dumps({"x": torch.zeros(1)}, '{"version": 1}'))


def test_an_update_survives_the_trip(digits):
    update = digits.updates(digits.state(), 1)[0]
    again = Update.loads(digits.job.spec, update.dumps())
    assert (again.samples, again.dumps()) == (600, update.dumps())


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda u: pickle.dumps(u.samples), "safetensors"),
        (lambda u: u.dumps()[:-4], "safetensors"),
        (lambda u: u.dumps() + bytes(10**5), "larger than the model"),
        (lambda u: times(u, torch.nan).dumps(), "NaN"),
        (lambda u: times(u, 1e30).dumps(), "too large"),
        (lambda u: replace(u, samples=9).dumps(), "needs 10 samples"),
        (lambda u: replace(u, delta={name: t.flatten() for name, t in u.delta.items()}).dumps(), "shape"),
        (lambda u: replace(u, delta=dict(list(u.delta.items())[1:])).dumps(), "missing"),
        (lambda u: tensors.dumps(u.delta, '{"version": 2, "samples": 600}'), "version"),
        (lambda u: tensors.dumps(u.delta, '{"samples": 1e300}'), "samples"),
    ],
)
def test_a_bad_update_is_refused_with_a_reason(digits, spoil, reason):
    with pytest.raises(InputError, match=reason):
        Update.loads(digits.job.spec, spoil(digits.updates(digits.state(), 1)[0]))


def test_a_metric_must_fit_the_target(digits):
    with pytest.raises(InputError, match="rmse does not score classes; set metric to one of accuracy, log_loss"):
        Spec.parse(digits.job.spec.model_dump() | {"metric": "rmse"}, "the task file")


def test_the_largest_verdict_is_within_its_bound():
    refusal, record = "\x00" * MAX_REFUSAL, Record(used=1)
    for _ in range(2):
        record = record.after(False, tuple(Finding), refusal)
    seats = range(MAX_SEATS)
    verdict = Verdict(
        score=1 / 3,
        best_score=1 / 3,
        findings=dict.fromkeys(seats, tuple(Finding)),
        refusals=dict.fromkeys(seats, refusal),
        statements=dict.fromkeys(seats, Statement(value=1 / 3, stderr=1 / 3, share=1 / 3, reasons=record.reasons)),
    )
    assert len(record.reasons) == len(Finding) + 1
    assert len(verdict.encode()) < MAX_VERDICT_BYTES
    assert Verdict.parse(verdict.encode(), "the report") == verdict
