from random import Random

import pytest

from marketplace.protocol import settlement
from tests.contracts.support import model
from tests.contracts.support.trade import BASELINE, HALFWAY, LEAST_GAIN, TARGET

LOWEST, HIGHEST = -(2**71), 2**71 - 1


@pytest.mark.parametrize(
    ("baseline", "best", "price"),
    [
        (BASELINE, LOWEST, 0),
        (BASELINE, BASELINE + LEAST_GAIN - 1, 0),
        (BASELINE, BASELINE + LEAST_GAIN, 512),
        (BASELINE, HALFWAY, 750),
        (BASELINE, TARGET - 1, 999),
        (BASELINE, TARGET, 1000),
        (BASELINE, HIGHEST, 1000),
        (TARGET, TARGET, 0),
        (TARGET + 1, TARGET + 1 + LEAST_GAIN, 1000),
    ],
)
def test_known_prices(trade, market, baseline, best, price):
    assert market.priceDown(trade.terms, 1000, baseline, best) == price


def test_the_contract_and_the_client_match_exact_fractions_at_any_size(trade, market):
    random = Random(0)
    for _ in range(25):
        baseline, best, target = sorted(
            random.choice([LOWEST, HIGHEST, random.randint(LOWEST, HIGHEST)]) for _ in "abc"
        )
        budget = random.choice([1, 2**128 - 1, random.getrandbits(128)])
        terms = trade.terms._replace(budget=budget, target=target, guaranteed=random.randint(0, 10_000))
        exact = model.price(terms, budget, baseline, best)
        assert market.priceDown(terms, budget, baseline, best) == settlement.price(terms, baseline, best) == exact
