"""Machine learning for fedmarket. Nothing here knows of a chain or of IPFS.

This file lists the pay rules, so that the folders which run a rule need not import the folder that defines it.
"""

from pkgutil import resolve_name
from typing import Any

PAY_RULES = {
    "aumann-shapley": "trainer.pay.aumann_shapley:AumannShapley",
    "afs": "trainer.pay.afs:Afs",
    "tmc": "trainer.pay.afs:Tmc",
    "single-cal": "trainer.pay.afs:SingleCal",
    "multi-cal": "trainer.pay.multi_cal:MultiCal",
    "higas": "trainer.higas.rule:HigasRule",
}


def pay_rule(name: str) -> Any:
    """The subclass of `trainer.pay.rule.PayRule` that has this name."""
    return resolve_name(PAY_RULES[name])
