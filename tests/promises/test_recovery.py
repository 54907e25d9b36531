"""Single faults of a node, a disk or a file, each met by one party."""

import hashlib
import shutil
import subprocess

import pytest

from marketplace.client.market import Market
from marketplace.client.task_files import is_outage
from marketplace.devnet import tools
from marketplace.ethereum import wallet
from marketplace.ethereum.abi import erc20
from marketplace.ethereum.chain import Chain
from marketplace.ethereum.fees import GWEI
from marketplace.protocol.errors import Refused
from marketplace.roles.aggregator.verifier import Verifier
from tests.promises.actors import HandMember, HandSeller
from tests.promises.proxy import Proxy
from tests.promises.rig import DAY
from tests.trading import MEMBERS
from trainer.base.errors import InputError


def opened(rig):
    members, sellers = [HandMember(rig, name) for name in MEMBERS], [HandSeller(rig, name) for name in rig.sellers]
    task = rig.task(rig.publish())
    for member in members:
        member.accept(task)
    for seller in sellers:
        seller.join(task)
    members[0].propose(rig.task(task.id))
    task = rig.task(task.id)
    members[1].endorse(task, task.round.candidates[0])
    return rig.task(task.id), sellers


def test_a_daemon_sends_a_dropped_transaction_again_at_once_and_outlives_its_cache(rig):
    rig.settings[MEMBERS[0]] = {"confirmations": 2}
    number = rig.publish()
    rig.chain.rpc("anvil_mine", 2)
    rig.start(MEMBERS[0])
    rig.until(lambda: "accepted" in rig.log(MEMBERS[0]))
    shutil.rmtree(rig.machine(MEMBERS[0]) / "cache")
    rig.chain.rpc("anvil_reorg", 1, [])
    assert not rig.task(number).members
    rig.chain.rpc("anvil_mine", 2)
    rig.reach(number, lambda task: task.members)
    rig.until(lambda: "AlreadyEnrolled" in rig.log(MEMBERS[0]))
    assert [each.function for each in rig.sent() if each.sender == MEMBERS[0]] == ["approve", "accept"]


def test_a_key_goes_on_when_the_chain_went_back_further_than_its_journal(module_rig, monkeypatch):
    monkeypatch.setattr(wallet, "PATIENCE", 5)
    rig, party = module_rig, module_rig.session("buyer")
    gift = erc20(rig.devnet.profile.token)("transfer", rig.address["seller-1"], 1)
    before, snapshot = rig.balance("seller-1"), rig.chain.rpc("evm_snapshot")
    for _ in range(wallet.REMEMBERED + 1):
        party.send(gift)
    rig.chain.rpc("evm_revert", snapshot)
    party.send(gift)
    assert rig.balance("seller-1") == before + 1


def test_a_transaction_lands_though_the_one_before_it_is_dropped_meanwhile(module_rig, monkeypatch):
    monkeypatch.setattr(wallet, "PATIENCE", 10)
    rig, party = module_rig, module_rig.session("buyer")
    gift = erc20(rig.devnet.profile.token)("transfer", rig.address["seller-1"], 1)
    before, snapshots, ask = rig.balance("seller-1"), [rig.chain.rpc("evm_snapshot")], rig.chain.rpc
    party.send(gift)

    def rpc(method, *params, **options):
        if method == "eth_sendRawTransaction" and snapshots:
            ask("evm_revert", snapshots.pop())
        return ask(method, *params, **options)

    monkeypatch.setattr(rig.chain, "rpc", rpc)
    party.send(gift)
    assert rig.balance("seller-1") == before + 2


def test_no_offer_is_so_near_the_cap_that_it_could_not_be_raised(module_rig):
    rig, party = module_rig, module_rig.session("buyer")
    rig.chain.rpc("anvil_setNextBlockBaseFeePerGas", hex(46 * GWEI))
    rig.chain.rpc("evm_mine")
    party.send(erc20(rig.devnet.profile.token)("approve", rig.market.address, 0))
    assert rig.sent()[-1].max_fee == 100 * GWEI


def test_a_member_does_not_start_on_settings_that_would_cost_it_its_bond(module_rig, dead_port, monkeypatch):
    monkeypatch.setattr("marketplace.cli.serving.serve", lambda _: None)
    monkeypatch.setattr("trainer.valuation.cluster._CONNECT_SECONDS", 0.2)
    run = ["aggregator", "run", "--account", MEMBERS[0]]
    assert "could never pass" in module_rig.refusal(*run, "--pay-to", module_rig.market.address)
    assert str(dead_port) in module_rig.refusal(*run, "--scheduler", f"tcp://127.0.0.1:{dead_port}")


def test_a_deposit_that_comes_too_late_is_not_approved(module_rig):
    task, _ = opened(module_rig)
    before = module_rig.chain.block().number
    with pytest.raises(Refused):
        HandMember(module_rig, MEMBERS[0]).accept(task)
    assert module_rig.chain.block().number == before


def test_a_post_that_a_reorganisation_adds_to_a_closed_round_counts(module_rig):
    rig, (task, sellers) = module_rig, opened(module_rig)
    for seller in sellers[:2]:
        seller.post(task)
    snapshot = rig.chain.rpc("evm_snapshot")
    rig.skip(10 * DAY)
    member = HandMember(rig, MEMBERS[0])
    assert list(member.truth(rig.task(task.id)).verdict.refusals) == [2]
    rig.chain.rpc("evm_revert", snapshot)
    sellers[2].post(task)
    assert not member.truth(rig.task(task.id)).verdict.refusals


def test_a_member_can_still_host_an_update_that_its_seller_has_withdrawn(module_rig):
    rig, (task, sellers) = module_rig, opened(module_rig)
    sellers[0].post(task)
    task = rig.task(task.id)
    inbox = Verifier(rig.task_files, task, rig.session(MEMBERS[2]).account.box_key).inbox(task, task.round)
    inbox.gather(60, patient=False)
    rig.task_files.release(task)
    rig.task_files.storage._request("/repo/gc", decoder="none")
    assert rig.task_files.storage.get(inbox.host({0})[0], 2**20)


class Flaky(Proxy):
    """Hangs up on a set number of requests."""

    losses = 0

    def answer(self, name, request):
        self.losses -= 1
        return None if self.losses >= 0 else super().answer(name, request)


def test_a_node_that_has_answered_is_not_soon_given_up(devnet, request):
    node = Flaky(devnet.profile.rpc)
    request.addfinalizer(node.close)
    chain = Chain(devnet.profile.model_copy(update={"rpc": node.url}))
    head, node.losses = chain.block(), 3
    assert chain.block() == head


class Forgetful(Proxy):
    """Leaves the first log out of one reply."""

    armed = False

    def forward(self, request):
        reply = super().forward(request)
        if self.armed and isinstance(request, list) and reply[-1]["result"]:
            self.armed, reply[-1]["result"] = False, reply[-1]["result"][1:]
        return reply


def test_an_event_that_the_node_left_out_is_fetched_again(module_rig, tmp_path, request):
    rig, node = module_rig, Forgetful(module_rig.devnet.profile.rpc)
    request.addfinalizer(node.close)
    task = rig.task(rig.publish())
    market = Market(Chain(rig.devnet.profile.model_copy(update={"rpc": node.url}), tmp_path))
    node.armed = True
    for name in rig.sellers:
        HandSeller(rig, name).join(task)
    market.sync()
    assert len(market.index.logs(task.id)) == 2
    assert len(market.task(task.id).seats) == 3


def field(number, content):
    """Encode one field of a protocol buffer, whose content is under 128 bytes long."""
    return bytes([number << 3 | 2, len(content)]) + content


def test_a_malformed_ipfs_file_never_passes_for_an_outage_of_the_reader(module_rig):
    """A member waits an outage out, so a seller that could fake one would stop the round."""
    node, storage = module_rig.devnet.ipfs, module_rig.task_files.storage

    def block(unixfs, *children):
        links = b"".join(field(2, field(1, b"\x01\x70\x12\x20" + child)) for child in children)
        command = [tools.kubo(), "block", "put", "--cid-codec=dag-pb", "--cid-base=base16"]
        raw = links + field(1, unixfs)
        subprocess.run(command, input=raw, env=node.environment(), capture_output=True, check=True)
        return hashlib.sha256(raw).digest()

    leaf, folder = storage.put(b"12345", "malformed"), block(b"\x08\x01")
    file, size, part = b"\x08\x02", b"\x18\x0a", b"\x20\x05"
    for hostile in [
        block(b"\xff\xff"),
        block(b"\x08\x63"),
        block(b"\x08\x03"),
        block(b"\x08\x05"),
        block(b"\x08\x04" + field(2, b"/ipfs/x")),
        block(file + size),
        block(file + size + part + part, leaf, folder),
        block(file + size + part + part, leaf, bytes(32)),
        block(file + size + part * 3, leaf),
        block(file + b"\x18" + b"\xff" * 9 + b"\x01" + part, leaf),
    ]:
        try:
            assert len(storage.get(hostile, 1000)) <= 1000
        except InputError as error:
            assert not is_outage(error)
