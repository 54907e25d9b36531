"""A company's payee: the stations' part is theirs whatever the company does, and every token can leave."""

import random

import pytest

from marketplace.protocol.terms import ZERO_ADDRESS
from tests.contracts.support.checks import balances_change, emitted, refused
from tests.contracts.support.trade import REPORT, TARGET, UNIT, by

PART, WAIT = 3000, 7 * 86_400
PAY = 500 * UNIT
THEIRS = PAY * PART // 10_000


def packed(*points):
    return sum(given << 16 * place for place, given in enumerate(points))


class Deal:
    """The second seller is a company with three stations. It earns half of the budget."""

    def __init__(self, contract, trade, stations, part=PART):
        self.trade, self.company, self.stations = trade.publish(), trade.sellers[1], stations
        terms = (trade.market, trade.id, trade.token, trade.terms.stake, part, stations)
        self.split = contract.deploy(terms, by(self.company))
        trade.enrol(sellers=trade.sellers[:1]).join(self.company, self.split)

    def settle(self):
        self.trade.enrol(self.trade.sellers[2:], members=[]).decide(0).play(TARGET, [1, 2, 1]).settle()
        return self

    def collect(self, seat=1):
        (*_, amount), proof = self.trade.pool.claim(seat)
        return self.split.collect(amount, proof, by(self.trade.buyer))

    def allot(self, *points):
        return self.split.allot(packed(*points), REPORT, by(self.company))

    def withdraw(self, place, to=None, sender=None):
        holder = [*self.stations, self.company][place]
        return self.split.withdraw(self.stations, place, to or holder, by(sender or holder))

    @property
    def owed(self):
        return [self.split.owed(place) for place in range(len(self.stations) + 1)]


@pytest.fixture
def stations(accounts):
    return [account.address for account in accounts[7:10]]


@pytest.fixture
def deal(StationSplit, trade, stations):
    return Deal(StationSplit, trade, stations).settle()


@pytest.mark.parametrize("allots_first", [True, False])
def test_stations_share_their_part_by_points_and_the_company_has_the_rest_and_its_stake(deal, token, allots_first):
    steps = [deal.collect, lambda: deal.allot(3, 0, 1)]
    for step in reversed(steps) if allots_first else steps:
        assert deal.owed == [0, 0, 0, 0]
        step()
    kept = PAY - THEIRS + deal.trade.terms.stake
    with balances_change(token, {deal.stations[0]: THEIRS * 3 // 4, deal.stations[2]: THEIRS // 4, deal.company: kept}):
        assert emitted(deal.withdraw(3), "Withdrawn") == {"place": 3, "amount": kept, "to": deal.company}
        deal.withdraw(0)
        deal.withdraw(2)
    assert token.balanceOf(deal.split) == 0
    for place in range(4):
        with refused("NothingToClaim"):
            deal.withdraw(place)


def test_the_company_can_take_neither_the_seats_line_nor_a_stations_place(deal, channel):
    with refused("NothingToClaim"):
        channel.claim(*deal.trade.pool.claim(1), deal.company, by(deal.company))
    deal.collect()
    for points in (0, packed(0, 0, 0, 1), packed(1, 1, 1, 1)):
        with refused("InvalidPoints"):
            deal.split.allot(points, REPORT, by(deal.company))
    deal.allot(1, 1, 1)
    with refused("AllotmentClosed"):
        deal.allot(0, 0, 1)
    with refused("NothingToClaim"):
        deal.withdraw(0, deal.company, sender=deal.company)
    with refused("WrongStations"):
        deal.split.withdraw([deal.company, *deal.stations[1:]], 0, deal.company, by(deal.company))
    with refused("NothingToClaim"):
        deal.split.withdraw(deal.stations, 4, deal.company, by(deal.company))
    with refused("NothingToClaim"):
        deal.withdraw(3, sender=deal.stations[0])


def test_only_the_company_allots(deal):
    with refused("NotCompany", deal.company):
        deal.split.allot(1, REPORT, by(deal.stations[0]))


def test_stations_share_alike_once_a_silent_company_has_had_its_week(deal, token, mine_at):
    collected = deal.collect().timestamp
    mine_at(collected + WAIT - 60)
    assert deal.owed == [0, 0, 0, 0]
    mine_at(collected + WAIT + 1)
    with refused("AllotmentClosed"):
        deal.allot(1, 0, 0)
    for place in range(4):
        with balances_change(token, {deal.split: -(THEIRS // 3 if place < 3 else deal.owed[3])}):
            deal.withdraw(place)
    assert token.balanceOf(deal.split) == 0


def test_the_week_is_started_by_the_seats_own_line_alone_and_once(deal):
    with refused("NothingToClaim"):
        deal.collect(seat=0)
    assert deal.split.collectedAt() == 0
    deal.collect()
    with refused("NothingToClaim"):
        deal.collect()


def test_a_cancelled_task_returns_the_stake_at_once(StationSplit, trade, stations, token):
    deal = Deal(StationSplit, trade, stations)
    trade.cancel(trade.buyer)
    deal.collect()
    assert deal.owed == [0, 0, 0, trade.terms.stake]
    with balances_change(token, {deal.company: trade.terms.stake}):
        deal.withdraw(3)


def test_a_fee_shrinks_all_alike_and_a_blocked_station_holds_up_nobody(StationSplit, new_trade, odd_token, stations):
    deal = Deal(StationSplit, new_trade(odd_token), stations).settle()
    odd_token.setFee(100, by(deal.company))
    deal.collect()
    deal.allot(1, 1, 1)
    assert sum(deal.owed) == odd_token.balanceOf(deal.split) == (PAY + deal.trade.terms.stake) * 99 // 100
    odd_token.setBlocked(stations[0], True, by(deal.company))
    for place in (1, 2, 3):
        deal.withdraw(place)
    deal.withdraw(0, to=deal.trade.buyer)
    assert odd_token.balanceOf(deal.split) == 0


def test_tokens_are_not_sent_where_they_would_be_lost(deal):
    deal.collect()
    deal.allot(1, 1, 1)
    for lost in (ZERO_ADDRESS, deal.split.address):
        with refused("InvalidRecipient", lost):
            deal.withdraw(0, lost)


@pytest.mark.parametrize("count", [1, 7, 16])
def test_rounding_leaves_no_token_behind(StationSplit, new_trade, count):
    rng = random.Random(count)
    part, points = rng.randint(1, 10_000), [rng.randint(1, 2**16 - 1) for _ in range(count)]
    stations = [f"0x{place + 1:040d}" for place in range(count)]
    deal = Deal(StationSplit, new_trade(budget=2 * 999_983), stations, part).settle()
    deal.collect()
    deal.allot(*points)
    *shares, kept = map(int, deal.owed)
    assert sum(shares) == 999_983 * part // 10_000 and sum(shares) + kept == deal.split.received()
    assert all(abs(share - sum(shares) * own / sum(points)) < 1 for share, own in zip(shares, points, strict=True))


def test_a_deal_needs_1_to_16_stations_other_than_the_company(StationSplit, market, token, sellers, stations):
    for part, roster in [(1, []), (1, stations * 6), (10_001, stations), (1, [sellers[0]]), (1, [ZERO_ADDRESS])]:
        with refused("InvalidDeal"):
            StationSplit.deploy((market, 1, token, 0, part, roster), by(sellers[0]))


def test_nothing_else_changes_it(StationSplit):
    kinds = {entry.get("name"): entry.get("stateMutability") for entry in StationSplit.abi}
    writes = {name: kind for name, kind in kinds.items() if name != "constructor" and kind not in (None, "view")}
    assert writes == dict.fromkeys(("collect", "allot", "withdraw"), "nonpayable")
