from marketplace.protocol import merkle
from marketplace.protocol.terms import Phase
from tests.contracts.support.checks import balances_change, emitted, plain, refused
from tests.contracts.support.trade import KEY


def test_takes_the_next_seat_and_locks_the_stake(trade, market, token, sellers, stranger):
    trade.publish()
    with balances_change(token, {sellers[1]: -trade.terms.stake, market.address: trade.terms.stake}):
        receipt = trade.join(sellers[1])
    trade.join(sellers[0], payee=stranger)
    assert emitted(receipt, "Joined") == {"task": 1, "seller": sellers[1], "key": KEY, "payee": sellers[1]}
    assert [plain(market.seatOf(1, seller)) for seller in sellers[:2]] == [(2, 0, stranger), (1, 0, sellers[1])]
    assert (market.seatOf(1, sellers[2])["number"], trade.progress.seats) == (0, 2)


def test_without_a_stake_the_token_is_not_called(new_trade, sellers):
    assert "Transfer" not in new_trade(stake=0).publish().join(sellers[0]).events


def test_refuses_an_empty_key_a_second_seat_and_a_seat_too_many(trade, sellers, stranger):
    trade.publish()
    with refused("EmptyKey"):
        trade.join(sellers[0], key=bytes(32))
    trade.enrol(members=[])
    with refused("AlreadyEnrolled"):
        trade.join(sellers[0])
    with refused("NoSeatLeft"):
        trade.join(stranger)


def test_refuses_the_buyer_and_the_committee(trade, buyer, members):
    trade.publish()
    for insider in (buyer, *members):
        with refused("ConflictOfInterest"):
            trade.join(insider)


def test_an_allow_list_admits_its_sellers_alone(new_trade, sellers, stranger):
    leaves = [merkle.seller_leaf(seller) for seller in sellers]
    trade = new_trade(allow_list=merkle.root(leaves)).publish()
    for sender, proof in ((stranger, merkle.proof(leaves, 0)), (stranger, []), (sellers[0], merkle.proof(leaves, 1))):
        with refused("NotAllowed"):
            trade.join(sender, proof=proof)
    for index, seller in enumerate(sellers):
        trade.join(seller, proof=merkle.proof(leaves, index))
    assert trade.progress.seats == 3


def test_refuses_unknown_terms_and_a_late_seller(trade, sellers):
    with refused("UnknownTerms"):
        trade.join(sellers[0])
    trade.publish().enrol(sellers[:1]).close()
    with refused("WrongPhase", Phase.DECIDING):
        trade.join(sellers[1])
    trade.decide()
    with refused("WrongPhase", Phase.TRAINING):
        trade.join(sellers[1])
