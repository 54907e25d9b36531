"""Which tasks an aggregator takes."""


def test_it_declines_what_its_options_rule_out(trade):
    trade.start("aggregator-1", "--trust", "anyone")
    trade.start("aggregator-2", "--least-fee", "1.5")
    trade.start("aggregator-3", "--trust", "seller-1")
    number = trade.publish()
    reasons = {"aggregator-1": "over --max-bond", "aggregator-2": "under --least-fee", "aggregator-3": "not trusted"}
    trade.until(lambda: all(reason in trade.log(name) for name, reason in reasons.items()))
    assert not trade.task(number).members
    free = trade.publish(bond=0, fee=6)
    trade.until(lambda: len(trade.task(free).members) == 2)
