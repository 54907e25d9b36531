from tests.contracts.support.checks import emitted, refused
from tests.contracts.support.trade import KEY, by


def test_announces_the_callers_key(market, stranger):
    assert emitted(market.register(KEY, by(stranger)), "Registered") == {
        "aggregator": stranger,
        "key": KEY,
    }


def test_refuses_an_empty_key(market, stranger):
    with refused("EmptyKey"):
        market.register(bytes(32), by(stranger))
