"""Completes a drafted task file with its [market] table."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from marketplace.protocol.offer import Offer, duration_text
from trainer.workflows.draft import Draft, commented

TIMES = ("enrol_time", "round_time", "decide_time", "keep_time")


def task_text(draft: Draft, choices: Mapping[str, Any]) -> str:
    """The draft as TOML, with a [market] table that holds `choices`. Without one, the committee is left empty."""
    settings: dict[str, Any] = {"budget": 1000, "target": draft.target, "least_gain": draft.least_gain}
    settings |= choices
    offer = Offer.parse({"committee": ["nobody yet"]} | settings, "the options")
    table = commented(offer, Offer.model_fields)
    table["committee"] = list(settings.get("committee", ()))
    for name in TIMES:
        table[name] = duration_text(getattr(offer, name))
    for name in ("budget", "fee", "bond", "stake"):
        amount = getattr(offer, name)
        table[name] = int(amount) if amount == int(amount) < 2**63 else str(amount)
    draft.document.add("market", table)
    return tomlkit.dumps(draft.document)
