"""A drafted task works as it is. The rows are simulated."""

import numpy as np
import pytest
import tomlkit
import torch

from trainer.base.errors import InputError
from trainer.round import transitions as rounds
from trainer.task.bundle import ValidationBundle
from trainer.workflows.draft import draft

ROWS = 300
A, B = np.random.default_rng(0).normal(size=(2, ROWS))
COLOUR = np.where(B > 0, "red", "blue")
HOURS = np.datetime64("2021-01-01T00:00") + np.arange(ROWS) * np.timedelta64(1, "h")
WAVE = 10 + np.sin(np.arange(ROWS) * np.pi / 12) + A / 50


def csv(**columns):
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


@pytest.fixture
def drafted(tmp_path):
    """Also checks what must hold of every draft."""

    def run(data, **options):
        out = tmp_path / "tasks/task.toml"
        found = draft(out, data, **options)
        out.parent.mkdir(exist_ok=True)
        out.write_text(tomlkit.dumps(found.document), encoding="utf-8")
        state = rounds.start(ValidationBundle.from_file(out))
        assert state.baseline == found.baseline
        gain = state.scorer.metric.signed(found.target - found.baseline)
        assert rounds.noise_floor(state) < found.least_gain <= gain
        assert 0 < found.target <= (1 if found.metric == "accuracy" else found.baseline)
        return found, state.spec.recipe

    return run


def test_classes_without_ids_leaks_or_names(drafted, save):
    label = np.where(A + B > 0, "yes", "no")
    columns = {"n": range(ROWS), "customer_id": np.arange(ROWS) * 7, "name": [f"p{n}" for n in range(ROWS)], "a": A}
    columns |= {"colour": ["rare", *COLOUR[1:]], "site": ["x"] * ROWS, "code": (label == "yes") * 1, "label": label}
    found, recipe = drafted(save(csv(**columns)))
    assert (found.metric, recipe.classes) == ("accuracy", ("no", "yes"))
    assert (recipe.numbers, recipe.categories) == (("a",), {"colour": ("blue", "red")})
    assert {note.split()[2] for note in found.notes} == {"n:", "customer_id:", "name:", "site:", "code:"}
    assert found.target > 0.8


def test_a_number_without_its_copy_in_other_units(drafted, save):
    found, recipe = drafted(save(csv(a=A, b=B, cents=100 * (A + B), price=A + B)), target="PRICE", model="linear")
    assert (found.metric, recipe.numbers, recipe.horizon) == ("rmse", ("a", "b"), 0)


def test_ignoring_the_inputs_earns_nothing(drafted, save):
    found, _ = drafted(save(csv(a=A, b=B, y=(A > 1.3) * 1)))
    share = (A > 1.3).mean()
    assert found.metric == "log_loss"
    assert found.baseline - found.least_gain < -(share * np.log(share) + (1 - share) * np.log(1 - share))


def test_a_time_series_is_forecast_from_its_last_value(drafted, save):
    path = save(csv(at=[*HOURS, *HOURS], site=["a"] * ROWS + ["b"] * ROWS, load=[*WAVE, *2 * WAVE]))
    _, recipe = drafted(path, target="load", reading={"since": "2021-01-03"})
    assert (recipe.step, recipe.horizon, recipe.reference, recipe.series) == ("1h", 1, "load", "site")
    assert recipe.lags == {"load": (1, 2, 3, 23, 24)}
    assert str(recipe.train_until) == "2021-01-03 00:00:00"
    assert drafted(path, target="load", horizon=6)[1].lags == {"load": (1, 2, 3, 18, 24)}
    assert drafted(path, target="load", horizon=0)[1].reference is None


def test_dated_rows_that_do_not_follow_each_other_are_no_forecast(drafted, save):
    assert drafted(save(csv(at=HOURS, a=A, y=A + B)))[1].horizon == 0


def test_reading_options_and_odd_names_reach_the_file(drafted, save):
    content = csv(**{'a "b" # c': [-200, *A[1:]], "y": A + B}).replace(",", ";")
    found, recipe = drafted(save(content), reading={"missing": ("-200",), "separator": ";"})
    assert (recipe.missing, recipe.numbers) == (("-200",), ('a "b" # c',))
    assert found.document["data"]["validation"] == "../rows.csv"


def test_a_fill_value_is_no_obstacle(drafted, save):
    assert drafted(save(csv(a=[1e300, *A[1:]], b=B, y=A + B)))[1].numbers == ("a", "b")


SCALES_ITSELF = """
import torch
from torch import nn

class Deployed(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("mean", torch.zeros(2))
        self.register_buffer("scale", torch.ones(2))

    def forward(self, x):
        return super().forward((x - self.mean) / self.scale)

def build():
    return Deployed()
"""


@pytest.mark.parametrize(("mean", "scale", "scaling"), [([50, 900], [10, 200], "none"), ([0, 0], [1, 1], "buyer")])
def test_starting_weights_are_scored_on_the_inputs_that_they_were_trained_on(
    drafted, save, tmp_path, mean, scale, scaling
):
    label = (A + B + np.random.default_rng(1).normal(size=ROWS) > 0) * 1
    weights = {"weight": [[-1, -1], [1, 1]], "bias": [0, 0], "mean": mean, "scale": scale}
    torch.save({name: torch.tensor(each).float() for name, each in weights.items()}, tmp_path / "mine.pt")
    rows, model = save(csv(age=50 + 10 * A, pay=900 + 200 * B, y=label)), save(SCALES_ITSELF, "mine.py")
    found, recipe = drafted(rows, model=f"{model}:build", weights=tmp_path / "mine.pt")
    scorer = rounds.start(ValidationBundle.from_file(tmp_path / "tasks/task.toml")).scorer
    as_the_buyer_runs_it = ((A + B > 0) == label)[scorer.bundle.pricing].mean()
    assert recipe.scaling == scaling and any("nothing is scaled" in note for note in found.notes) == (scaling == "none")
    assert found.baseline >= scorer.initial.value == pytest.approx(as_the_buyer_runs_it, abs=0.02)


def test_arrays(drafted, tmp_path):
    np.savez(tmp_path / "a.npz", x=np.stack([A, 1000 * B], 1), y=A + B)
    assert drafted(tmp_path / "a.npz")[1].scaling == "buyer"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (csv(a=A, b=B), {}, "--target, one of a, b"),
        (csv(y=A), {}, "no column to predict y from"),
        (csv(a=A, y=["x"] * ROWS), {}, "one value"),
        (csv(a=A, y=[1.5] * ROWS), {}, "one value"),
        (csv(a=A, y=[f"p{n}" for n in range(ROWS)]), {}, "another --target"),
        (csv(a=A, y=B), {"horizon": 1}, "evenly spaced"),
        (csv(a=[1, 2, 3], y=["u", "v", "u"]), {}, "add rows"),
    ],
    ids=range(7),
)
def test_refusals(drafted, save, content, options, message):
    with pytest.raises(InputError, match=message):
        drafted(save(content), **options)


def test_beijing_pays_for_a_gain_that_can_be_reached(drafted, shared_data):
    path = shared_data / "air_beijing/Wanshouxigong.csv.gz"
    found, recipe = drafted(path, target="PM2.5", reading={"since": "2016-03-01"})
    assert (recipe.time, recipe.reference) == (("year", "month", "day", "hour"), "PM2.5")
    assert "No" not in recipe.numbers
    assert found.baseline - found.least_gain > 16.5  # which eleven stations reach in four rounds


def test_the_buyers_own_training_has_fewer_rounds_when_each_has_many_steps(drafted, save, tmp_path, monkeypatch):
    drafted(save(csv(a=A, y=A + B)))
    monkeypatch.setattr("trainer.task.bundle.OWN_STEPS", 60)  # three rounds of min_steps
    assert len(ValidationBundle.from_file(tmp_path / "tasks/task.toml").own_models) == 3
