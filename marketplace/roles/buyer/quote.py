"""What a task will cost, before any money moves."""

import math
from typing import TYPE_CHECKING, Any

from marketplace.protocol import settlement
from marketplace.protocol.terms import Terms, from_chain_score, to_chain_score

if TYPE_CHECKING:
    from marketplace.roles.buyer.publishing import Publication

# Typical gas, with the approval where a call deposits tokens. A test holds these against receipts.
PUBLISH_GAS = 235_000
JOIN_GAS = 75_000
ACCEPT_GAS = 140_000
POST_GAS = 37_000
VOTE_GAS = 40_000
SETTLE_GAS, SETTLE_LINE_GAS = 130_000, 7_000
CLAIM_GAS = 50_000


def quote(file: "Publication", terms: Terms, rows: int) -> dict[str, Any]:
    """With every seat taken and every round played. `rows` is how many a typical seller has."""
    from trainer import training
    from trainer.base.metrics import METRICS
    from trainer.round.transitions import noise_floor

    spec = file.job.spec
    baseline = to_chain_score(METRICS[spec.metric].signed(file.state.baseline))
    least = baseline + terms.least_gain
    scores = sorted({baseline, *(least + max(terms.target - least, 0) * step // 4 for step in range(5))})
    return {
        "metric": spec.metric,
        "baseline": file.state.baseline,
        "noise": noise_floor(file.state),
        "prices": [
            {"score": from_chain_score(score), "price": settlement.price(terms, baseline, score)} for score in scores
        ],
        "budget": terms.budget,
        "fees": terms.fee * terms.rounds,
        "escrow": terms.escrow,
        "gas": gas_of(terms),
        "parameters": spec.graph.parameters,
        "upload_bytes": {"buyer": len(file.job.dumps()), "seller_round": spec.graph.trained_bytes},
        "seconds": {
            "training_round": training.estimate(spec.graph, spec.training, rows).seconds,
            "at_most": terms.enrol_time + terms.decide_time + terms.rounds * (terms.round_time + terms.decide_time),
        },
        "rows": rows,
    }


def gas_of(terms: Terms) -> dict[str, int]:
    sellers, members = terms.max_sellers, len(terms.committee)
    seller = JOIN_GAS + math.ceil(POST_GAS * terms.rounds * terms.per_round / sellers) + CLAIM_GAS
    votes = VOTE_GAS * terms.quorum * (terms.rounds + 1)
    committee = members * (ACCEPT_GAS + CLAIM_GAS) + votes + SETTLE_GAS + SETTLE_LINE_GAS * (sellers + members)
    buyer = PUBLISH_GAS + CLAIM_GAS
    return {
        "buyer": buyer,
        "each_seller": seller,
        "committee": committee,
        "total": buyer + sellers * seller + committee,
    }
