"""What other parties write is read, or refused in one line, within caps on memory and processor time."""

import json
from random import Random

import pytest

from marketplace.protocol.messages import (
    COPY_BYTES_A_SEAT,
    MAX_MANIFEST_BYTES,
    MAX_VALUES,
    Manifest,
    Report,
    VoterFiles,
)
from marketplace.protocol.terms import MAX_SELLERS
from tests.promises import fuzzing
from tests.trading import blobs
from trainer.base.errors import InputError
from trainer.higas.records import Reward
from trainer.higas.rule import CompanyDetails
from trainer.pay.rule import ALL_POINTS
from trainer.pay.standing import Credit
from trainer.round.verdict import Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.refusal import Refusal
from trainer.task.task_file import TaskFile
from trainer.task.update import Update

WORD = bytes(32)
LARGEST_COPY = COPY_BYTES_A_SEAT * (MAX_SELLERS + 1)


def copy_of(report, seats):
    return VoterFiles(report=report, model=WORD, best=WORD, updates=dict.fromkeys(range(seats), WORD))


def fullest_copy(seats):
    """The largest honest VoterFiles: every seat has every term, refusal and figure."""
    number = 1.2345678901234567e-10

    def by_seat(value):
        return dict.fromkeys(range(seats), value)

    accuracy = dict.fromkeys(("accuracy", "wape", "r2"), number)
    figures = {"rows": 2**40, "correlation": number, "alone": accuracy, "together": accuracy}
    reward = dict.fromkeys(Reward.model_fields, number) | {"counted": False}
    statement = dict.fromkeys(("value", "stderr", "share", "usefulness"), number) | {"copies": 1 + number}
    statement |= {"drawn": 65534, "used": 65534, "refusals": dict.fromkeys(Refusal, 65534)}
    terms = by_seat({"size": number, "length": number})
    verdict = Verdict(
        score=0.5,
        best_score=0.5,
        loss=0.5,
        step={"updates": terms},
        evidence={"credits": by_seat(dict.fromkeys(Credit.model_fields, number))},
        refusals=by_seat(Refusal.TOO_FEW_ROWS),
        points=by_seat(ALL_POINTS),
        details=CompanyDetails(figures=by_seat(figures), rewards=by_seat(reward)).model_dump(mode="json"),
        statements=by_seat(statement),
    )
    return copy_of(Report(verdict=verdict, model=WORD, best=WORD, priced=1).encode().decode(), seats)


def version_1_report(seats, refusal="it posted nothing", **changes):
    """A report as the first release wrote it, in which a seller could word a part of its own refusal."""
    statement = {"value": 0.5, "stderr": 0.1, "share": 0.5, "reasons": [f"refused in 65534 rounds: {refusal}"]}
    each = {"coefficients": 2**28, "findings": ["refused"], "refusals": refusal, "points": ALL_POINTS}
    by_seat = {name: dict.fromkeys(range(seats), value) for name, value in (each | {"statements": statement}).items()}
    verdict = {"score": 0.5, "best_score": 0.5, "improved": True} | by_seat | changes
    return json.dumps({"version": 1, "verdict": verdict, "model": WORD.hex(), "best": WORD.hex()}).encode()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    settings = {"data": {"validation": str(blobs(folder / "rows.npz", 30, 0))}, "model": {"hidden": [4]}}
    return ValidationBundle.from_task(
        TaskFile.parse({"version": 2, "metric": "accuracy"} | settings, "the task"), folder
    )


@pytest.fixture(scope="module")
def documents(bundle):
    copy, allowed = fullest_copy(1), ["0x" + "11" * 20]
    manifest = Manifest(title="A task", spec=bundle.spec, job=WORD, job_digest=WORD, buyer_key=WORD, allowed=allowed)
    return {
        "manifest": (fuzzing.read_manifest, manifest.encode(), MAX_MANIFEST_BYTES),
        "copy": (fuzzing.read_copy, copy.encode(), LARGEST_COPY),
        "report": (fuzzing.read_report, copy.report.encode(), LARGEST_COPY),
        "version 1 report": (fuzzing.read_report, version_1_report(1), LARGEST_COPY),
    }


@pytest.mark.parametrize("kind", ["manifest", "copy", "report", "version 1 report"])
def test_fuzzed_messages_are_read_or_refused(bundle, documents, kind):
    read, document, _ = documents[kind]
    accepted, refused = fuzzing.survives(read, bundle.spec, fuzzing.mutants, document, 1000, Random(0))
    assert accepted > 10 and refused > 500


@pytest.mark.parametrize("kind", ["manifest", "copy", "report", "version 1 report"])
def test_messages_stuffed_to_their_limit_are_refused_within_the_caps(bundle, documents, kind):
    read, document, limit = documents[kind]
    accepted, refused = fuzzing.survives(read, bundle.spec, fuzzing.floods, document, limit, 2, Random(0))
    assert accepted == 0 and refused > 8


def test_fuzzed_updates_are_read_or_refused(bundle):
    raw = Update(100, bundle.checkpoint.trained).dumps()
    assert fuzzing.survives(fuzzing.read_update, bundle.spec, fuzzing.update_mutants, raw, 1000, Random(0))[1] > 500


@pytest.mark.parametrize("seats", [1, MAX_SELLERS])
def test_no_seller_can_push_an_honest_copy_past_the_limits(bundle, seats):
    raw = fullest_copy(seats).encode()
    assert len(raw) <= COPY_BYTES_A_SEAT * (seats + 1)
    assert fuzzing.read_copy(raw, bundle.spec).seat_points[0] == ALL_POINTS


@pytest.mark.parametrize("mark", ["\0", ","])
def test_a_version_1_report_opens_whatever_its_sellers_made_it_say(bundle, mark):
    raw = copy_of(version_1_report(MAX_SELLERS, mark * 200).decode(), MAX_SELLERS).encode()
    assert fuzzing.read_copy(raw, bundle.spec).seat_points[0] == ALL_POINTS


@pytest.mark.parametrize(
    "changes",
    [
        {"coefficients": {0: 10**400}},
        {"coefficients": {0: -1}},
        {"coefficients": {0: "1"}},
        {"coefficients": [1]},
        {"findings": {1: [1]}},
        {"findings": {1: "x" * 10**5}},
        {"refusals": ["0"]},
        {"refusals": {MAX_SELLERS: "no such seat"}},
        {"statements": {0: None}},
        {"statements": {0: {"reasons": ["x"] * 100}}},
        {"figures": {0: {}}, "points": {0: "all"}},
        {"figures": {0: {}}, "points": {0: -(10**400), 1: 0.5}},
    ],
    ids=lambda changes: str(changes)[:40],
)
def test_a_hostile_version_1_report_is_refused_in_one_line(changes):
    with pytest.raises(InputError) as refused:
        Report.parse(version_1_report(1, **changes), "the report")
    assert str(refused.value).isprintable() and len(str(refused.value)) < 1000


def test_a_manifest_that_nobody_would_read_is_not_written(documents):
    manifest = Manifest.parse(documents["manifest"][1], "the manifest")
    recipe = manifest.spec.recipe.model_copy(update={"categories": {"city": ("a",) * MAX_VALUES}})
    with pytest.raises(InputError, match="fewer categories"):
        manifest.model_copy(update={"spec": manifest.spec.model_copy(update={"recipe": recipe})}).encode()
