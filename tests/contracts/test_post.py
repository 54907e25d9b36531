from collections import Counter

from marketplace.protocol.terms import Phase
from tests.contracts.support.checks import emitted, refused
from tests.contracts.support.trade import DIGEST, FILE, TARGET, by


def test_records_the_post_and_the_last_one_closes_the_round(trade, market, sellers):
    histories = {bytes(trade.open().progress.history)}
    for count, seat in enumerate((2, 0, 1), start=1):
        assert trade.phase == Phase.TRAINING
        receipt = trade.post(sellers[seat])
        posted = {"task": 1, "seat": seat, "file": FILE, "digest": DIGEST}
        assert emitted(receipt, "Posted") == posted
        assert (trade.progress.posted, market.seatOf(1, sellers[seat])["lastPosted"]) == (count, 1)
        histories.add(bytes(trade.progress.history))
    assert (trade.phase, trade.progress.closes_at, len(histories)) == (Phase.DECIDING, receipt.timestamp, 4)


def test_the_draw_gives_every_seat_as_many_turns(new_trade, sellers):
    trade, turns = new_trade(per_round=2).open(), Counter()
    for _ in range(3):
        turns.update(trade.drawn)
        (left_out,) = set(sellers) - set(trade.drawn)
        with refused("NotDrawn"):
            trade.post(left_out)
        trade.play()
    assert turns == dict.fromkeys(sellers, 2)


def test_all_are_drawn_if_fewer_joined_than_a_round_takes(trade, sellers):
    trade.publish().enrol(sellers[:2]).close().decide().train()
    assert (trade.progress.per_round, trade.phase) == (2, Phase.DECIDING)


def test_refuses_outsiders_a_second_post_and_another_round(trade, sellers, stranger):
    trade.open().play().post(sellers[0])
    with refused("NotSeller"):
        trade.post(stranger)
    with refused("AlreadyPosted"):
        trade.post(sellers[0])
    for round in (1, 3, 2 + 2**16):
        with refused("WrongRound", 2):
            trade.post(sellers[1], round)


def test_refuses_a_task_that_is_not_training(trade, market, sellers, members):
    def check(phase):
        with refused("WrongPhase", phase):
            market.post(1, market.progressOf(1)["round"], FILE, DIGEST, by(sellers[0]))

    check(Phase.ABSENT)
    trade.publish().enrol(members=members[:2])
    check(Phase.ENROLLING)
    trade.close().decide(0).close()
    check(Phase.DECIDING)
    trade.decide(TARGET)
    check(Phase.FINISHED)
    trade.settle()
    check(Phase.CLOSED)
