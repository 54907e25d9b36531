from eth_utils import keccak

from tests.contracts.support.checks import balances_change, emitted, refused
from tests.contracts.support.trade import by

CURVE_ORDER = 0xFFFFFFFF_FFFFFFFF_FFFFFFFF_FFFFFFFE_BAAEDCE6_AF48A03B_BFD25E8C_D0364141


def test_pays_what_the_total_has_grown_by(direct, voucher, channel, token, stranger, buyer):
    channel.execute(*voucher(direct, 30), stranger, by(stranger))
    with balances_change(token, {buyer: 15, stranger: 0}):
        receipt = channel.execute(*voucher(direct, 45), buyer, by(stranger))
    assert emitted(receipt, "Executed") == {"id": direct.id, "paid": 45, "to": buyer}
    for total in (45, 30):
        with refused("NothingToClaim"):
            channel.execute(*voucher(direct, total), stranger, by(stranger))


def test_pays_as_far_as_its_own_deposit_goes(direct, voucher, channel, token, payer, stranger):
    channel.fund(direct._replace(salt=1), 1000, by(payer))
    with balances_change(token, {stranger: 100}):
        channel.execute(*voucher(direct, 130), stranger, by(stranger))
    channel.fund(direct, 200, by(payer))
    with balances_change(token, {stranger: 30}):
        channel.execute(*voucher(direct, 130), stranger, by(stranger))


def test_refuses_anyone_but_the_payee_and_a_bad_recipient(direct, voucher, channel, stranger, buyer):
    with refused("NotPayee", stranger):
        channel.execute(*voucher(direct, 30), buyer, by(buyer))
    with refused("InvalidRecipient", channel.address):
        channel.execute(*voucher(direct, 30), channel, by(stranger))


def test_refuses_what_the_payer_did_not_sign(direct, voucher, channel, stranger):
    *_, signature = voucher(direct, 30)
    for forged in (voucher(direct, 30, key=keccak(text="another")), (direct, 31, signature)):
        with refused("InvalidVoucher"):
            channel.execute(*forged, stranger, by(stranger))
    with refused("ECDSAInvalidSignatureLength", 64):
        channel.execute(direct, 30, signature[:64], stranger, by(stranger))
    mirrored = (CURVE_ORDER - int.from_bytes(signature[32:64])).to_bytes(32)
    with refused("ECDSAInvalidSignatureS", mirrored):
        channel.execute(direct, 30, signature[:32] + mirrored + bytes([55 - signature[64]]), stranger, by(stranger))
