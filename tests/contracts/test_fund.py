from tests.contracts.support.checks import balances_change, emitted, plain, refused
from tests.contracts.support.trade import by
from tests.contracts.support.vouchers import HOUR


def test_takes_the_difference_to_the_new_total(direct, channel, token, payer):
    with balances_change(token, {payer.address: -50, channel.address: 50}):
        receipt = channel.fund(direct, 150, by(payer))
    assert emitted(receipt, "Funded") == {"id": direct.id, "channel": direct, "deposited": 150}
    assert (bytes(channel.idOf(direct)), plain(channel.balanceOf(direct.id))) == (direct.id, (150, 0, 0))


def test_a_repeat_or_a_cut_moves_nothing(direct, channel, payer):
    for total in (100, 99):
        with refused("DepositNotRaised", 100):
            channel.fund(direct, total, by(payer))


def test_refuses_anyone_but_the_payer_and_too_short_a_notice(direct, channel, payer, stranger):
    with refused("NotPayer", payer.address):
        channel.fund(direct, 150, by(stranger))
    with refused("NoticeTooShort", HOUR):
        channel.fund(direct._replace(notice=HOUR - 1), 150, by(payer))
