from tests.contracts.support.checks import balances_change, emitted, refused
from tests.contracts.support.trade import by


def test_returns_what_the_payee_left_once(direct, voucher, channel, token, mine_at, payer, stranger, buyer):
    mine_at(channel.giveNotice(direct, by(payer)).timestamp + direct.notice + 1)
    channel.execute(*voucher(direct, 30), stranger, by(stranger))  # even now, until the payer acts
    with refused("NotPayer", payer.address):
        channel.reclaim(direct, stranger, by(stranger))
    with refused("InvalidRecipient", channel.address):
        channel.reclaim(direct, channel, by(payer))
    with balances_change(token, {buyer: 70}):
        receipt = channel.reclaim(direct, buyer, by(payer))
    assert emitted(receipt, "Reclaimed") == {"id": direct.id, "amount": 70, "to": buyer}
    with refused("NothingToClaim"):
        channel.reclaim(direct, buyer, by(payer))
    with refused("NothingToClaim"):
        channel.execute(*voucher(direct, 100), stranger, by(stranger))


def test_refuses_without_notice_and_during_it(direct, channel, payer):
    with refused("NoticeNotOver", 0):
        channel.reclaim(direct, payer, by(payer))
    ends_at = channel.giveNotice(direct, by(payer)).timestamp + direct.notice
    with refused("NoticeNotOver", ends_at):
        channel.reclaim(direct, payer, by(payer))
