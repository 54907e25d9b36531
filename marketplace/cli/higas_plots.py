"""A Hi-GAS report as pictures."""

from collections.abc import Mapping
from pathlib import Path

from marketplace.cli.higas_display import RULES, name_of
from marketplace.cli.output import printable
from marketplace.reports.wording import JsonObject
from trainer.base.errors import InputError

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError:
    raise InputError("plots need matplotlib; run `pip install 'fedmarket[higas]'`") from None

FILES = ("rewards.png", "accuracy.png")
COLOURS = ("#999999", "#0072b2")


def draw(report: JsonObject, names: Mapping[str, str], folder: Path, caption: str = "") -> list[str]:
    """Draw rewards.png and accuracy.png in `folder`, with a row for each party, and return their paths."""
    parties, labels = [], []
    for company in report["companies"]:
        for party in (company, *company["stations"]):
            parties.append(party)
            name = printable(name_of(party, names))[:24]
            labels.append(name if party is company else f"{name}  \N{BOX DRAWINGS LIGHT UP AND LEFT}")
    unit = 10 ** report["token"]["decimals"]

    def scores(score: str) -> dict[str, list[float]]:
        return {
            model: [party[model][score] if party[model] else 0 for party in parties] for model in ("alone", "together")
        }

    rewards = {
        "Scores": {score: [party[score] for party in parties] for score in ("quality", "contribution")},
        "Share of its level's reward": {RULES[rule]: [party["shares"][rule] for party in parties] for rule in RULES},
        f"Tokens, by {RULES[report['rule']]}": {
            pool: [party[pool.lower()] / unit for party in parties] for pool in ("R_data", "R_model")
        },
    }
    accuracy = {"Accuracy (1 - SMAPE)": scores("accuracy"), "WAPE (lower is better)": scores("wape")}
    folder.mkdir(parents=True, exist_ok=True)
    for name, panels in zip(FILES, (rewards, accuracy), strict=True):
        figure = Figure((2 + 3 * len(panels), 1.6 + 0.32 * len(parties)), layout="constrained")
        for axes, (title, series) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
            _bars(axes, title, series)
        figure.axes[0].set_yticks(range(len(labels)), labels, parse_math=False)
        figure.axes[0].invert_yaxis()
        figure.suptitle(f"Hi-GAS task {report['task']}{caption}")
        figure.savefig(folder / name, dpi=90)
    return [str(folder / name) for name in FILES]


def _bars(axes: Axes, title: str, series: Mapping[str, list[float]]) -> None:
    for shift, colour, (label, values) in zip((-0.2, 0.2), COLOURS, series.items(), strict=True):
        axes.barh([row + shift for row in range(len(values))], values, 0.4, color=colour, label=label)
    axes.set_title(title, fontsize=10)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=2, ncols=2, frameon=False, fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)
