import pickle
from dataclasses import replace

import pytest
import torch

from marketplace.protocol.messages import Report
from tests.round.small import times
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.pay.standing import Credit, Evidence
from trainer.pay.statement import Statement
from trainer.round.verdict import MAX_SEATS, MAX_VERDICT_BYTES, Step, Term, Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.task.refusal import Refusal, RefusedUpdate
from trainer.task.spec import Spec
from trainer.task.update import Update


@pytest.mark.parametrize("name", ["digits", "slopes"])
def test_a_bundle_and_its_model_survive_the_trip(name, request):
    bundle = request.getfixturevalue(name).bundle
    spec = Spec.parse(bundle.spec.encode(), "the manifest")
    again = ValidationBundle.loads(spec, bundle.dumps())
    assert again.dumps() == bundle.dumps()
    assert again.steering.tolist() == bundle.steering.tolist() and len(again.own_models) == 10
    assert (again.validation.x == bundle.validation.x).all()
    assert len(bundle.checkpoint.dumps()) <= spec.max_checkpoint_bytes
    assert bundle.checkpoint.with_trained(again.checkpoint.dump_trained()).dumps() == bundle.checkpoint.dumps()


def test_files_of_another_task_are_refused(digits, slopes):
    with pytest.raises(InputError, match="another task"):
        ValidationBundle.loads(slopes.bundle.spec, digits.bundle.dumps())
    with pytest.raises(InputError, match="another task"):
        Checkpoint.loads(digits.bundle.checkpoint.dumps(), digits.bundle.spec.model_copy(update={"min_samples": 11}))
    with pytest.raises(InputError, match="holds no model"):
        ValidationBundle.loads(digits.bundle.spec, tensors.dumps({"x": torch.zeros(1)}, '{"version": 1}'))


def test_an_update_survives_the_trip(digits):
    update = digits.updates(digits.state(), 1)[0]
    again = Update.loads(digits.bundle.spec, update.dumps())
    assert (again.samples, again.dumps()) == (600, update.dumps())


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda u: pickle.dumps(u.samples), Refusal.MALFORMED),
        (lambda u: u.dumps()[:-4], Refusal.MALFORMED),
        (lambda u: u.dumps() + bytes(10**5), Refusal.MALFORMED),
        (lambda u: times(u, torch.nan).dumps(), Refusal.NOT_FINITE),
        (lambda u: times(u, 1e30).dumps(), Refusal.TOO_LARGE),
        (lambda u: times(u, 0).dumps(), Refusal.EMPTY),
        (lambda u: replace(u, samples=9).dumps(), Refusal.TOO_FEW_ROWS),
        (lambda u: replace(u, figures={"rows": 600}).dumps(), Refusal.FIGURES),
        (lambda u: replace(u, delta={name: t.flatten() for name, t in u.delta.items()}).dumps(), Refusal.MALFORMED),
        (lambda u: replace(u, delta=dict(list(u.delta.items())[1:])).dumps(), Refusal.MALFORMED),
        (lambda u: tensors.dumps(u.delta, '{"version": 2, "samples": 600}'), Refusal.MALFORMED),
        (lambda u: tensors.dumps(u.delta, '{"samples": 1e300}'), Refusal.MALFORMED),
    ],
)
def test_a_bad_update_is_refused_with_a_code(digits, spoil, code):
    with pytest.raises(RefusedUpdate) as refused:
        Update.loads(digits.bundle.spec, spoil(digits.updates(digits.state(), 1)[0]))
    assert refused.value.code == code


@pytest.mark.parametrize(
    "spoil",
    [
        lambda bundle: replace(bundle, own_models=()),
        lambda bundle: replace(bundle, steering=bundle.steering[:1]),
        lambda bundle: replace(bundle, own_models=({n: t * torch.nan for n, t in bundle.own_models[0].items()},)),
    ],
)
def test_a_bundle_without_sound_halves_and_own_models_is_refused(slopes, spoil):
    with pytest.raises(InputError, match="publish it again"):
        ValidationBundle.loads(slopes.bundle.spec, spoil(slopes.bundle).dumps())


def test_a_metric_must_fit_the_target(digits):
    with pytest.raises(InputError, match="rmse does not score classes; set metric to one of accuracy, log_loss"):
        Spec.parse(digits.bundle.spec.model_dump() | {"metric": "rmse"}, "the task file")


def test_the_largest_verdict_fits_in_a_report():
    seats, odd = range(MAX_SEATS), 1 / 3
    counts = {"drawn": 65_000, "used": 65_000, "refusals": dict.fromkeys(Refusal, 65_000)}
    verdict = Verdict(
        score=odd,
        best_score=odd,
        step=Step(updates=dict.fromkeys(seats, Term(size=odd, length=odd))),
        evidence=Evidence(credits=dict.fromkeys(seats, Credit(usefulness=odd, gain=odd, copies=odd))),
        refusals=dict.fromkeys(seats, Refusal.TOO_FEW_ROWS),
        points=dict.fromkeys(seats, 10_000),
        statements=dict.fromkeys(seats, Statement(value=odd, stderr=odd, share=odd, usefulness=odd, **counts)),
    )
    report = Report(verdict=verdict, model=bytes(32))
    assert len(report.encode()) < MAX_VERDICT_BYTES
    assert Report.parse(report.encode(), "the report") == report
