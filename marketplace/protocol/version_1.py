"""Reading the reports that version 1 published. Their bytes stay as they were, since votes name them by digest."""

from typing import Any

from trainer.pay.rule import ALL_POINTS
from trainer.task.refusal import Refusal

WHOLE = 2**28  # version 1's coefficient for an update that was taken in full


def migrated_verdict(old: dict[str, Any]) -> dict[str, Any]:
    """A version 1 verdict in today's fields. Its sentences become notes, which are shown and never compared."""
    known = {name: old[name] for name in ("score", "best_score", "improved", "points") if name in old}
    refusals, coefficients = old.get("refusals", {}), old.get("coefficients", {})
    terms = {seat: {"size": factor / WHOLE, "length": 1} for seat, factor in coefficients.items() if factor}
    findings = {seat: ", ".join(found) for seat, found in old.get("findings", {}).items() if seat not in coefficients}
    statements = {
        seat: {name: value for name, value in each.items() if name != "reasons"} | {"notes": each.get("reasons", ())}
        for seat, each in old.get("statements", {}).items()
    }
    details = {name: old[name] for name in ("figures", "rewards") if old.get(name)}
    return known | {
        "step": {"updates": terms, "averages_statistics": True},
        "refusals": dict.fromkeys(refusals, Refusal.UNREADABLE),
        "notes": findings | refusals,
        "statements": statements,
        "details": details,
        "withheld": max(ALL_POINTS - sum(known.get("points", {}).values()), 0) if "figures" in details else 0,
    }
