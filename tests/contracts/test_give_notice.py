from tests.contracts.support.checks import emitted, refused
from tests.contracts.support.trade import by


def test_starts_the_notice_once_and_ends_funding(direct, channel, payer):
    receipt = channel.giveNotice(direct, by(payer))
    ends_at = receipt.timestamp + direct.notice
    assert emitted(receipt, "NoticeGiven") == {"id": direct.id, "endsAt": ends_at}
    with refused("ChannelEnding", ends_at):
        channel.giveNotice(direct, by(payer))
    with refused("ChannelEnding", ends_at):
        channel.fund(direct, 200, by(payer))


def test_refuses_anyone_but_the_payer_and_a_channel_never_funded(direct, channel, payer, stranger):
    with refused("NotPayer", payer.address):
        channel.giveNotice(direct, by(stranger))
    with refused("UnknownChannel"):
        channel.giveNotice(direct._replace(notice=1), by(payer))
