"""The templates, which the live pages and the report files share. Whatever they print is escaped."""

import base64
import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from marketplace.client.task_files import TaskFiles
from marketplace.dashboard import charts
from marketplace.ethereum.tokens import Token
from marketplace.protocol.offer import duration_text
from marketplace.protocol.task_state import Task
from marketplace.reports import tasks
from marketplace.reports.hierarchy import hierarchy
from marketplace.reports.wording import amount

PAGE_SIZE = 20
GENERATOR = '<meta name="generator" content="fedmarket report 1">'
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


class Page(NamedTuple):
    """One page of a long list. `total` counts the rows of all pages."""

    rows: Sequence[Any]
    number: int
    pages: int
    total: int


def page_of(rows: Sequence[Any], number: int = 1, size: int = PAGE_SIZE) -> Page:
    """Page `number` of the rows, counted from 1. A number out of range gives the first or last page."""
    pages = max(math.ceil(len(rows) / size), 1)
    number = min(max(number, 1), pages)
    return Page(rows[(number - 1) * size : number * size], number, pages, len(rows))


def render(template: str, names: Mapping[str, str], **context: Any) -> str:
    """Render a template. `names` gives the names of the user's accounts, by address."""
    return _environment().get_template(template).render(names=names, **context)


def report_file(kind: str, task_files: TaskFiles, task: Task, names: Mapping[str, str], **records: Any) -> str:
    """Render a report as one HTML file with no scripts or links, whose security policy allows only its own style."""
    style = (files(str(__package__)) / "static" / "style.css").read_text(encoding="utf-8")
    record = (tasks.summary if kind == "gas" else tasks.detail)(task_files, task)
    return render(
        "report.html",
        names,
        live=False,
        wallet=None,
        kind=kind,
        generator=Markup(GENERATOR),
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        chain=task_files.market.chain.id,
        market=task_files.market.address,
        now=task.now,
        task=record,
        hierarchy=hierarchy(task_files, task) if record.get("higas") else None,
        **records,
    )


def is_report(path: Path) -> bool:
    """Whether a file is a report that `report_file` made."""
    with path.open("rb") as file:
        return GENERATOR.encode() in file.read(256)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"charts": charts, "page_of": page_of}
    environment.filters |= {
        "count": "{:,}".format,
        "share": "{:.1%}".format,
        "score": _score,
        "brief": lambda number: f"{number / 1e6:g}M" if number >= 1e6 else f"{number / 1e3:g}k" if number else "0",
        "amount": lambda units, token: f"{amount(units, token):,f}",
        "places": lambda text: len(text.partition(".")[2]),
        "padded": lambda text, places: f"{Decimal(text.replace(',', '')):,.{places}f}",
        "exact": lambda units, token: f"{Token(**token).whole(units):f}",
        "short": lambda address: f"{address[:6]}…{address[-4:]}",
        "metric": lambda name: {None: "score", "accuracy": name, "log_loss": "log loss"}.get(name) or name.upper(),
        "duration": duration_text,
        "left": _time_left,
        "moment": lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC",
    }
    return environment


def _without_controls(value: object) -> object:
    """Blank out control characters, which HTML escaping leaves in.

    A right-to-left override in a token's symbol could otherwise reverse the amount beside it.
    """
    return CONTROLS.sub(" ", value) if type(value) is str else value


def _score(value: float | None, zeros: bool = False) -> str:
    if value is None:
        return "\N{EN DASH}"
    if zeros and 0.01 <= abs(value) < 1:
        return f"{value:.4f}"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else format(value, "#.4g" if zeros else ".4g")


def _time_left(seconds: float) -> str:
    return next(
        (f"{seconds // size:.0f} {unit}" for unit, size in UNITS if seconds >= 2 * size), f"{max(seconds, 0):.0f} s"
    )
