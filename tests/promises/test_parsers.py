"""What other parties write is read, or refused in one line, within caps on memory and processor time."""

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
from trainer.round.state import UNPAID, WORDING
from trainer.round.verdict import ALL_POINTS, MAX_REFUSAL, WHOLE, Finding, Statement, Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import TaskFile
from trainer.task.update import Update

WORD = bytes(32)
LARGEST_COPY = COPY_BYTES_A_SEAT * (MAX_SELLERS + 1)


def fullest_copy(seats, refusal="it posted nothing"):
    """The largest honest VoterFiles: every seat has every finding, reason and figure."""
    number = -1.2345678901234567e-100
    reasons = (UNPAID, *(words.format(rounds="65534 rounds", refusal=refusal) for words in WORDING.values()))
    each = {"coefficients": WHOLE, "findings": tuple(Finding), "refusals": refusal, "points": ALL_POINTS}
    each["statements"] = Statement(value=number, stderr=-number, share=-number, reasons=reasons)
    by_seat = {name: dict.fromkeys(range(seats), value) for name, value in each.items()}
    report = Report(verdict=Verdict(score=0.5, best_score=0.5, **by_seat), model=WORD, best=WORD)
    return VoterFiles(report=report.encode().decode(), model=WORD, best=WORD, updates=dict.fromkeys(range(seats), WORD))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    settings = {"data": {"validation": str(blobs(folder / "rows.npz", 30, 0))}, "model": {"hidden": [4]}}
    return ValidationBundle.from_task(
        TaskFile.parse({"version": 1, "metric": "accuracy"} | settings, "the task"), folder
    )


@pytest.fixture(scope="module")
def documents(job):
    copy, allowed = fullest_copy(1), ["0x" + "11" * 20]
    manifest = Manifest(title="A task", spec=job.spec, job=WORD, job_digest=WORD, buyer_key=WORD, allowed=allowed)
    return {
        "manifest": (fuzzing.read_manifest, manifest.encode(), MAX_MANIFEST_BYTES),
        "copy": (fuzzing.read_copy, copy.encode(), LARGEST_COPY),
        "report": (fuzzing.read_report, copy.report.encode(), LARGEST_COPY),
    }


@pytest.mark.parametrize("kind", ["manifest", "copy", "report"])
def test_fuzzed_messages_are_read_or_refused(job, documents, kind):
    read, document, _ = documents[kind]
    accepted, refused = fuzzing.survives(read, job.spec, fuzzing.mutants, document, 1000, Random(0))
    assert accepted > 10 and refused > 500


@pytest.mark.parametrize("kind", ["manifest", "copy", "report"])
def test_messages_stuffed_to_their_limit_are_refused_within_the_caps(job, documents, kind):
    read, document, limit = documents[kind]
    accepted, refused = fuzzing.survives(read, job.spec, fuzzing.floods, document, limit, 2, Random(0))
    assert accepted == 0 and refused > 8


def test_fuzzed_updates_are_read_or_refused(job):
    raw = Update(100, job.checkpoint.trained).dumps()
    assert fuzzing.survives(fuzzing.read_update, job.spec, fuzzing.update_mutants, raw, 1000, Random(0))[1] > 500


@pytest.mark.parametrize(("seats", "mark"), [(1, "\0"), (MAX_SELLERS, "\0"), (MAX_SELLERS, ",")])
def test_no_seller_can_push_an_honest_copy_past_the_limits(job, seats, mark):
    raw = fullest_copy(seats, mark * MAX_REFUSAL).encode()
    assert len(raw) <= COPY_BYTES_A_SEAT * (seats + 1)
    assert fuzzing.read_copy(raw, job.spec).seat_points[0] == ALL_POINTS


def test_a_manifest_that_nobody_would_read_is_not_written(documents):
    manifest = Manifest.parse(documents["manifest"][1], "the manifest")
    recipe = manifest.spec.recipe.model_copy(update={"categories": {"city": ("a",) * MAX_VALUES}})
    with pytest.raises(InputError, match="fewer categories"):
        manifest.model_copy(update={"spec": manifest.spec.model_copy(update={"recipe": recipe})}).encode()
