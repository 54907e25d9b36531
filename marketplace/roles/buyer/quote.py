"""What a task will cost, before any money moves."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from marketplace.ethereum import op_stack
from marketplace.ethereum.chain import Chain
from marketplace.protocol import settlement
from marketplace.protocol.terms import POINT_BYTES, Terms, from_chain_score, to_chain_score

if TYPE_CHECKING:
    from marketplace.roles.buyer.publishing import Publication

# Typical gas, with the approval where a call deposits tokens. A test holds these against receipts.
PUBLISH_GAS = 200_000
JOIN_GAS = 75_000
ACCEPT_GAS = 140_000
POST_GAS = 37_000
VOTE_GAS = 40_000
SETTLE_GAS, SETTLE_LINE_GAS = 130_000, 7_000
CLAIM_GAS = 50_000
WORD = 32  # bytes that each argument of a call takes


def quote(file: "Publication", terms: Terms, rows: int) -> dict[str, Any]:
    """Prices, gas and time with every seat taken and every round played. A typical seller has `rows` rows.

    A task whose least gain or target does not suit its baseline gets no prices, and a note that says why.
    """
    from marketplace.protocol.goal_check import goal_notes
    from trainer import training
    from trainer.base.metrics import METRICS
    from trainer.round.transitions import noise_floor

    spec = file.bundle.spec
    baseline = to_chain_score(METRICS[spec.metric].signed(file.state.baseline))
    least = baseline + terms.least_gain
    scores = sorted({baseline, *(least + max(terms.target - least, 0) * step // 4 for step in range(5))})
    refusals = goal_notes(terms, file.state)
    return {
        "metric": spec.metric,
        "baseline": file.state.baseline,
        "alternatives": {name: score.value for name, score in file.state.scorer.alternatives.items()},
        "noise": noise_floor(file.state),
        "prices": [
            {"score": from_chain_score(score), "price": settlement.price(terms, baseline, score)}
            for score in scores
            if not refusals
        ],
        "budget": terms.budget,
        "fees": terms.fee * terms.rounds,
        "escrow": terms.escrow,
        "gas": gas_of(terms),
        "parameters": spec.graph.parameters,
        "upload_bytes": {"buyer": len(file.bundle.dumps()), "seller_round": spec.graph.trained_bytes},
        "seconds": {
            "training_round": training.estimate(spec.graph, spec.training, rows).seconds,
            "at_most": terms.enrol_time + terms.decide_time + terms.rounds * (terms.round_time + terms.decide_time),
        },
        "rows": rows,
        "notes": [*file.notes, *refusals],
    }


def gas_of(terms: Terms) -> dict[str, int]:
    """The gas that the buyer, each seller, the committee and all of them together will use."""
    return _by_party(terms, lambda gas, _data_bytes: gas)


def ether_of(terms: Terms, chain: Chain) -> dict[str, float]:
    """What the same parties will pay in ether at today's prices. `l1_fees` is the part of the total that is not gas."""
    price = chain.block().base_fee + chain.tip()
    l1_fees = _by_party(terms, lambda gas, data_bytes: op_stack.l1_fee(chain, data_bytes, gas))
    costs = {party: gas * price + l1_fees[party] for party, gas in gas_of(terms).items()}
    return {name: wei / 1e18 for name, wei in (costs | {"l1_fees": l1_fees["total"]}).items()}


def _by_party(terms: Terms, cost: Callable[[int, int], int]) -> dict[str, int]:
    """Add up `cost(gas, bytes of data)` over each party's transactions."""
    sellers, members = terms.max_sellers, len(terms.committee)
    terms_bytes, points_bytes = WORD * (len(terms) + 2 + members), POINT_BYTES * sellers
    approval, claim = cost(0, 2 * WORD), cost(CLAIM_GAS, WORD * (8 + (sellers + members).bit_length()))
    posts = math.ceil(cost(POST_GAS, 4 * WORD) * terms.rounds * terms.per_round / sellers)
    seller = approval + cost(JOIN_GAS, terms_bytes + 4 * WORD) + posts + claim
    votes = cost(VOTE_GAS, 9 * WORD + points_bytes) * terms.quorum * (terms.rounds + 1)
    settle = cost(SETTLE_GAS + SETTLE_LINE_GAS * (sellers + members), terms_bytes + WORD * (5 + sellers) + points_bytes)
    committee = members * (approval + cost(ACCEPT_GAS, terms_bytes) + claim) + votes + settle
    buyer = approval + cost(PUBLISH_GAS, terms_bytes) + claim
    return {
        "buyer": buyer,
        "each_seller": seller,
        "committee": committee,
        "total": buyer + sellers * seller + committee,
    }
