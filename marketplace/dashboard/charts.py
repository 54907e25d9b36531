"""Where a chart's marks go. Lengths that follow the page's width are percentages, so text keeps its size on a phone."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from marketplace.reports.wording import JsonObject

SOURCES, DESTINATIONS = ("budget", "stakes", "bonds", "fees"), ("sellers", "buyer", "escrow", "committee")
FLOW_HEIGHT, NODE_HEIGHT, NODE_GAP, THINNEST = 135, 36, 10, 1.5  # pixels
BREAK = 20  # percent of a plot's height


def percent(part: float, whole: float) -> float:
    """`part` as a percentage of `whole`, held between 0 and 100."""
    return round(min(max(100 * part / whole, 0), 100), 2) if whole else 0


def ticks(low: float, high: float, count: int = 4) -> list[float]:
    """Round values for an axis, about `count` steps apart in all, that cover `low` to `high`."""
    span = max(high - low, abs(high) * 1e-4) or 1
    unit = 10.0 ** math.floor(math.log10(span / count))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10, 20) if unit * factor * count >= span)
    first = math.floor(low / step + 1e-9)
    return [float(f"{step * n:.10g}") for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def score_plot(task: JsonObject) -> dict[str, Any]:
    """Lay out the chart of a task's score by round.

    The axis is broken where the first round's gain would flatten all later ones. A score far outside the others is left
    out.
    """
    rounds, baseline = [played for played in task["history"] if played["decided"]], task["baseline"]
    trained = [task["target"], *(played["best_score"] for played in rounds[1:])]
    broken = len(rounds) > 2 and min(abs(score - baseline) for score in trained) > 3 * (max(trained) - min(trained)) > 0
    values = trained if broken else [baseline, *trained]
    low, high = 2 * min(values) - max(values), 2 * max(values) - min(values)
    values += [each["score"] for each in rounds if each["score"] is not None and low <= each["score"] <= high]
    levels, last = ticks(min(values), max(values)), min(task["rounds"], max(2 * len(rounds), 10))
    rising, height = baseline < task["target"], 100 - BREAK * broken

    def y(score: float) -> float:
        if broken and score == baseline:
            return 100 * rising
        return percent(levels[-1] - score, levels[-1] - levels[0]) * height / 100 + (0 if rising else 100 - height)

    def marks(name: str) -> list[dict[str, Any]]:
        known = [played for played in rounds if played[name] is not None]
        return [{"x": percent(each["round"], last), "y": y(each[name]), "round": each} for each in known]

    return {
        "levels": [(level, y(level)) for level in [*levels, *[baseline] * broken]],
        "steps": [(int(step), percent(step, last)) for step in ticks(0, last, 5) if step <= last and step % 1 == 0],
        "rules": [(name, y(task[name])) for name in ("target", "baseline")],
        "break": (100 - BREAK / 2 if rising else BREAK / 2) if broken else None,
        "best": marks("best_score"),
        "dots": [mark for mark in marks("score") if levels[0] <= mark["round"]["score"] <= levels[-1]],
    }


class FlowBar(NamedTuple):
    """A source or destination in the Sankey diagram, with its place in pixels."""

    name: str
    tokens: int
    top: float
    height: float


def flow_plot(flows: Sequence[JsonObject]) -> dict[str, Any]:
    """Lay out a Sankey diagram of a task's money, in which the smallest flow still shows and no labels overlap."""
    total = sum(flow["tokens"] for flow in flows)
    flows = sorted(flows, key=lambda flow: (SOURCES.index(flow["source"]), DESTINATIONS.index(flow["to"])))
    widths = [max(FLOW_HEIGHT * flow["tokens"] / total, THINNEST) for flow in flows]

    def column(side: str, order: Sequence[str]) -> tuple[list[FlowBar], float]:
        nodes, top = [], 0.0
        for name in order:
            if own := [place for place, flow in enumerate(flows) if flow[side] == name]:
                height = sum(widths[place] for place in own)
                room = max(height, NODE_HEIGHT)
                nodes.append(
                    FlowBar(name, sum(flows[place]["tokens"] for place in own), top + (room - height) / 2, height)
                )
                top += room + NODE_GAP
        return nodes, top - NODE_GAP

    (left, left_height), (right, right_height) = column("source", SOURCES), column("to", DESTINATIONS)
    free, ribbons = {node.name: node.top for node in left + right}, []
    for flow, width in zip(flows, widths, strict=True):
        start, end = free[flow["source"]], free[flow["to"]]
        path = f"M0 {start:.1f}C50 {start:.1f} 50 {end:.1f} 100 {end:.1f}v{width:.1f}"
        path += f"C50 {end + width:.1f} 50 {start + width:.1f} 0 {start + width:.1f}z"
        ribbons.append({**flow, "path": path})
        free[flow["source"]], free[flow["to"]] = start + width, end + width
    return {"left": left, "right": right, "ribbons": ribbons, "height": math.ceil(max(left_height, right_height))}
