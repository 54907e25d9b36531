"""Rollups, simulated on Anvil: a proxy adds their nodes' fields, and a stub is the OP stack's oracle."""

import pytest

from marketplace.ethereum import finality, op_stack
from marketplace.ethereum.abi import Call
from marketplace.ethereum.chain import Chain
from marketplace.ethereum.fees import GWEI
from marketplace.ethereum.wallet import Wallet
from marketplace.home.profile import Profile
from tests.promises.bare import BareTask, attempt_as, market_of, run_as
from tests.promises.proxy import Provider
from trainer.base.errors import InputError

L1_FEE = 7 * 10**12
# Returns its argument times 2**32, for any function: so much a byte, and so much a unit of gas.
ORACLE_CODE, ORACLE_RATE = "0x60043560201b60005260206000f3", 2**32


class OpStack(Provider):
    def serve(self, call, head):
        reply = super().serve(call, head)
        if call["method"] == "eth_getTransactionReceipt" and reply["result"]:
            reply["result"]["l1Fee"] = hex(L1_FEE)
        return reply


class Arbitrum(Provider):
    """Contracts see the number of a first layer that is far ahead, and makes one block for every eight."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.queries = {}  # the calls whose last word is a `block.number`

    @staticmethod
    def l1(number):
        return 20_000_000 + int(number, 16) // 8

    def serve(self, call, head):
        reply = super().serve(call, head)
        if call["method"] == "eth_getBlockByNumber" and reply["result"]:
            reply["result"]["l1BlockNumber"] = hex(self.l1(reply["result"]["number"]))
        if call["method"] == "eth_call" and call["params"][0]["data"][2:10] in self.queries:
            reply["result"] = f"{reply['result'][:-64]}{self.l1(reply['result'][-64:]):064x}"
        return reply


def test_the_l1_fee_counts_in_quotes_balances_and_reports(make_rig, request):
    rig = make_rig(proxy=OpStack)
    quote = ("task", "quote", rig.task_file())
    assert (before := rig.run(*quote, "--json")["ether"])["l1_fees"] == 0
    bare = BareTask(rig).finish().settle()
    plain, report = rig.run("report", "gas", bare.number, "--json"), run_as(rig, "buyer", "report", "gas", bare.number)
    assert report["l1_ether"] == pytest.approx(report["transactions"] * L1_FEE / 1e18)
    assert report["ether"] == pytest.approx(plain["ether"] + report["l1_ether"])

    party, enough_for_gas = rig.session("buyer"), 1_500_000 * GWEI
    rig.chain.rpc("anvil_setNextBlockBaseFeePerGas", hex(1))
    rig.chain.rpc("evm_mine")
    rig.chain.rpc("anvil_setBalance", party.address, hex(enough_for_gas))
    before, healthy = rig.run(*quote, "--json")["ether"], attempt_as(rig, "buyer", "doctor")[1]
    rig.chain.rpc("anvil_setCode", op_stack.GAS_PRICE_ORACLE, ORACLE_CODE)
    request.addfinalizer(lambda: rig.chain.rpc("anvil_setCode", op_stack.GAS_PRICE_ORACLE, "0x"))
    after = rig.run(*quote, "--json")
    assert after["ether"]["l1_fees"] > after["gas"]["total"] * ORACLE_RATE / 1e18
    assert after["ether"]["total"] == pytest.approx(before["total"] + after["ether"]["l1_fees"])
    assert "L1 fees" in rig.run(*quote)
    assert "send ether" not in healthy and "send ether" in attempt_as(rig, "buyer", "doctor")[1]

    rig.chain.rpc("anvil_setBalance", party.address, hex(enough_for_gas // 4))
    payment = Call(rig.address["seller-1"], b"", "pay", value=1)
    with pytest.raises(InputError, match="send ether"):
        Wallet(Chain(rig.devnet.profile, rig.home), party.account).send(payment)
    party.send(payment)  # its connection is from before the oracle, and sees a chain where gas is all


def test_an_oracle_that_lacks_the_functions_stops_no_transaction(rig, request):
    rig.chain.rpc("anvil_setCode", op_stack.GAS_PRICE_ORACLE, "0x60006000fd")  # reverts
    request.addfinalizer(lambda: rig.chain.rpc("anvil_setCode", op_stack.GAS_PRICE_ORACLE, "0x"))
    wallet, before = Wallet(Chain(rig.devnet.profile, rig.home), rig.session("buyer").account), rig.sent()
    wallet.send(Call(rig.address["seller-1"], b"", "pay", value=1))
    assert [sent.succeeded for sent in rig.sent()[len(before) :]] == [True]


def test_an_operators_fee_is_read_from_a_receipt_before_and_after_jovian():
    receipt = {"gasUsed": hex(50_000), "l1Fee": hex(9), "operatorFeeScalar": hex(40), "operatorFeeConstant": hex(100)}
    assert op_stack.l1_fee_paid(receipt) == 9 + 100 + 2
    assert op_stack.l1_fee_paid(receipt | {"daFootprintGasScalar": "0x190"}) == 9 + 100 + 200_000_000


def test_a_market_is_read_where_contracts_see_the_first_layers_block_numbers(make_rig):
    rig = make_rig(proxy=Arbitrum)
    calls = (rig.market.contract("DEPLOYED_IN"), rig.market.contract("decisionOf", 1))
    rig.proxy.queries, rig.proxy.log_range = {call.data[:4].hex() for call in calls}, 10
    bare = BareTask(rig).finish()
    rig.chain.rpc("anvil_mine", 100)
    market = market_of(rig, "seller-1")
    assert market.chain.call(calls[0]) > market.chain.block().number
    assert market.task(bare.number) == bare.task
    assert max(int(query["toBlock"], 16) for query in rig.proxy.log_queries) <= bare.task.events[-1].block + 8
    assert market.survey() == [] and market.index.count() == bare.number
    assert [each["task"] for each in run_as(rig, "seller-1", "claim")] == [bare.number]


@pytest.mark.parametrize(("block_time", "blocks_behind"), [(12, 2), (2, 2), (1, 4)])
def test_the_default_wait_is_two_blocks_and_four_seconds(devnet, block_time, blocks_behind):
    chain = Chain(Profile(rpc=devnet.profile.rpc))
    chain.id = 8453
    earlier = chain.block()
    chain.rpc("anvil_mine", 40, block_time)
    head = chain.block()
    for confirmed in (None, earlier):
        assert head.number - finality.last_confirmed(chain, head, confirmed) in (
            blocks_behind,
            blocks_behind + (block_time == 1),
        )


@pytest.mark.parametrize("wait", ["safe", "finalized", "600s"])
def test_a_task_shows_only_once_the_chosen_wait_is_over(make_rig, wait):
    rig = make_rig()
    rig.chain.rpc("anvil_mine", 70, 12)
    show = ("task", "show", BareTask(rig).number, "--confirmations", wait)
    rig.chain.rpc("anvil_mine", 20, 12)
    assert "has no task" in rig.refusal(*show)
    rig.chain.rpc("anvil_mine", 50, 12)
    assert rig.run(*show, "--json")["state"] == "enrolling"


def test_a_wait_that_means_nothing_is_refused():
    for wait in ("-1", "soon", "1.5", True):
        with pytest.raises(InputError, match="seconds such as 30s"):
            Profile.parse({"confirmations": wait}, "settings")
