"""What a transaction offers while a node refuses it or leaves it waiting. The wallet's clock is simulated."""

import json
import time

import pytest

from marketplace.client.session import Session
from marketplace.client.task_files import TaskFiles
from marketplace.ethereum import wallet
from marketplace.ethereum.abi import erc20
from marketplace.ethereum.fees import GWEI, MOST_TIPS
from marketplace.ethereum.journal import Journal
from marketplace.home import keystore
from marketplace.protocol.errors import Unavailable
from tests.promises.bare import attempt_as, market_of, run_as
from tests.promises.proxy import Provider
from trainer.base.errors import InputError


class Clock:
    """Each sleep is ten seconds long, takes no time, and calls `tick`."""

    time = staticmethod(time.time)

    def __init__(self):
        self.now, self.tick = 1.0, lambda: None

    def monotonic(self):
        return self.now

    def sleep(self, _):
        self.now += 10
        self.tick()


@pytest.fixture
def rig(make_rig):
    rig = make_rig(proxy=Provider, sellers=1)
    yield rig
    rig.chain.rpc("evm_setAutomine", True)


@pytest.fixture
def clock(rig, monkeypatch):
    monkeypatch.setattr(wallet, "time", clock := Clock())
    return clock


def buyer(rig, **settings):
    rig.settings["buyer"] = settings
    return Session(TaskFiles(market_of(rig, "buyer")), keystore.load("buyer", rig.home))


def journal(rig):
    return Journal(market_of(rig, "buyer").chain, rig.address["buyer"])


def leave_waiting(rig):
    with pytest.raises(Unavailable, match="transaction withdraw"):
        buyer(rig).send(erc20(rig.devnet.profile.token)("transfer", rig.address["seller-1"], 1))
    return journal(rig).read()[-1]


def set_base_fee(rig, gwei):
    rig.chain.rpc("anvil_setNextBlockBaseFeePerGas", hex(int(gwei * GWEI)))
    rig.chain.rpc("evm_mine")


def test_a_refused_broadcast_raises_no_fee(rig, clock):
    rig.proxy.refuses_broadcasts, clock.tick = True, lambda: rig.chain.rpc("anvil_mine", 5)
    entry = leave_waiting(rig)
    assert rig.proxy.faults["refused broadcast"] > 27 and len(entry.signed) == 1
    rig.proxy.refuses_broadcasts = False
    buyer(rig).catch_up()
    assert rig.gain("seller-1") == 1 and rig.sent()[-1].max_fee == entry.offer.max_fee


def test_a_transaction_that_a_node_holds_is_raised_to_a_small_multiple_of_the_going_tip(rig, clock, monkeypatch):
    monkeypatch.setattr(wallet, "PATIENCE", 900)
    rig.chain.rpc("evm_setAutomine", False)
    assert 2 * rig.chain.tip() < leave_waiting(rig).offer.tip <= MOST_TIPS * rig.chain.tip()


def test_a_fee_is_raised_no_further_than_the_balance_pays(rig, clock):
    set_base_fee(rig, 0.001)
    rig.chain.rpc("evm_setAutomine", False)
    rig.chain.rpc("anvil_setBalance", rig.address["buyer"], hex(held := 300_000 * GWEI))
    entry = leave_waiting(rig)
    assert len(entry.signed) > 1 and entry.fields["gas"] * entry.offer.max_fee <= held
    rig.chain.rpc("evm_mine")
    assert rig.gain("seller-1") == 1


@pytest.mark.parametrize("limit", ["cap", "balance", "going tip"])
def test_an_offer_that_the_first_release_ran_up_is_signed_again_at_todays_price(rig, clock, limit):
    set_base_fee(rig, 0.1)
    rig.proxy.refuses_broadcasts = True
    entry, party = leave_waiting(rig), buyer(rig, max_fee_gwei=2 if limit == "cap" else 100)
    fields = entry.fields | {
        "maxFeePerGas": 100 * GWEI,
        "maxPriorityFeePerGas": (98 if limit == "going tip" else 1) * GWEI,
    }
    signed = [party.account.signer.sign_transaction(fields).raw_transaction.to_0x_hex()]
    stored = {"version": 1, "entries": [{"name": "transfer", "fields": fields, "signed": signed, "block": None}]}
    journal(rig).path.write_text(json.dumps(stored))
    rig.proxy.refuses_broadcasts = False
    if limit == "balance":
        rig.chain.rpc("anvil_setBalance", party.address, hex(1))
        with pytest.raises(InputError, match="send ether"):
            party.catch_up()
        rig.chain.rpc("anvil_setBalance", party.address, hex(10**6 * GWEI))
    party.catch_up()
    assert rig.gain("seller-1") == 1 and rig.sent()[-1].max_fee <= 2 * GWEI


@pytest.mark.parametrize("held", [False, True])
def test_doctor_names_a_stuck_transaction_and_its_owner_withdraws_it(rig, clock, monkeypatch, held):
    def diagnosis():
        return next(
            each
            for each in json.loads(attempt_as(rig, "buyer", "doctor", "--json")[1])
            if each["check"] == "transactions"
        )

    rig.chain.rpc("evm_setAutomine", False)
    rig.proxy.refuses_broadcasts, clock.time = not held, lambda: time.time() - 300
    entry = leave_waiting(rig)
    assert diagnosis()["result"] == "failed" and "transaction withdraw" in diagnosis()["detail"]
    assert [each["call"] for each in run_as(rig, "buyer", "transaction", "list")] == ["transfer"]

    rig.proxy.refuses_broadcasts, clock.tick = False, lambda: rig.chain.rpc("evm_mine")
    assert run_as(rig, "buyer", "transaction", "withdraw") == [
        {"nonce": entry.nonce, "call": "transfer", "withdrawn": True}
    ]
    assert diagnosis()["result"] == "ok" and run_as(rig, "buyer", "transaction", "withdraw") == []
    buyer(rig).send(erc20(rig.devnet.profile.token)("transfer", rig.address["seller-1"], 10))
    assert rig.gain("seller-1") == 10


def test_a_transaction_that_is_mined_before_its_withdrawal_is_reported_so(rig, clock):
    rig.chain.rpc("evm_setAutomine", False)
    leave_waiting(rig)
    rig.proxy.refuses_broadcasts, clock.tick = True, lambda: rig.chain.rpc("evm_mine")
    assert [each["withdrawn"] for each in run_as(rig, "buyer", "transaction", "withdraw")] == [False]
    assert rig.gain("seller-1") == 1
