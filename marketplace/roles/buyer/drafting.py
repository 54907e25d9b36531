"""Completes a drafted task file with its [market] table."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from marketplace.devnet.network import account_names
from marketplace.protocol.offer import Offer, duration_text
from trainer.workflows.draft import Draft, commented

TIMES = ("enrol_time", "round_time", "decide_time", "keep_time")
DEVNET = {
    "committee": [name for name in account_names(0) if name.startswith("aggregator")],
    **{"fee": 3, "bond": 10},
    **{"enrol_time": "5min", "round_time": "5min", "decide_time": "5min"},
}


def task_text(draft: Draft, choices: Mapping[str, Any], *, devnet: bool) -> str:
    """`choices` are settings of [market]. Off a devnet, a committee that is not among them is left to fill in."""
    settings: dict[str, Any] = {"budget": 1000, "target": draft.target, "least_gain": draft.least_gain}
    settings |= (DEVNET if devnet else {}) | dict(choices)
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
