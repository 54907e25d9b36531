"""Each transaction lands once, under the fee cap. These tests stop mining, so they have chains of their own."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from marketplace.devnet import Anvil, Ganache
from marketplace.ethereum import wallet
from marketplace.ethereum.abi import Call, erc20, interface
from marketplace.ethereum.chain import Chain
from marketplace.ethereum.fees import GWEI
from marketplace.ethereum.wallet import Wallet
from marketplace.home import keystore
from marketplace.home.profile import Profile
from marketplace.protocol.errors import Refused, Unavailable
from trainer.base.errors import InputError

NUMBERS = itertools.count()
SPENDER = "0x" + "11" * 20


class Killed(BaseException):
    pass


@pytest.fixture(scope="module", params=[Anvil, Ganache])
def node(request, tmp_path_factory):
    node = request.param(tmp_path_factory.mktemp("chain"))
    node.start()
    yield node
    node.stop()


def funded(node, folder, ether=100, **settings):
    """A new account, whose first nonce is 0."""
    chain = Chain(Profile(rpc=node.url, devnet=True, **settings), folder)
    account = keystore.create(f"user-{next(NUMBERS)}", folder, devnet=True)
    chain.rpc(node.set_balance, account.address, hex(ether * 10**18))
    return Wallet(chain, account)


@pytest.fixture(scope="module")
def token(node, tmp_path_factory):
    receipt = funded(node, tmp_path_factory.mktemp("deployer")).send(interface("TestToken").create())
    return erc20(keystore.address_of(receipt["contractAddress"]))


@pytest.fixture
def user(node, tmp_path):
    return funded(node, tmp_path)


@pytest.fixture
def mining(node, user):
    def switch(on):
        if node.name == "anvil":
            user.chain.rpc("evm_setAutomine", on)
        else:
            user.chain.rpc("miner_start" if on else "miner_stop")

    yield switch
    switch(True)


def balance(user, token):
    return user.chain.call(token("balanceOf", user.address))


def sent(user):
    return int(user.chain.rpc("eth_getTransactionCount", user.address, "latest"), 16)


def break_next_broadcast(user, monkeypatch, error, *, delivered):
    real, errors = user.chain.rpc, [error]

    def rpc(method, *params, **options):
        if method != "eth_sendRawTransaction" or not errors:
            return real(method, *params, **options)
        if delivered:
            real(method, *params, **options)
        raise errors.pop()

    monkeypatch.setattr(user.chain, "rpc", rpc)


@pytest.mark.parametrize("delivered", [False, True])
def test_a_transaction_cut_off_by_a_kill_lands_once(user, token, monkeypatch, delivered):
    break_next_broadcast(user, monkeypatch, Killed(), delivered=delivered)
    with pytest.raises(Killed):
        user.send(token("mint", user.address, 1))
    restarted = Wallet(user.chain, user.account)
    assert restarted.flush() == user.chain.block().number
    restarted.send(token("mint", user.address, 10))
    assert (balance(user, token), sent(user)) == (11, 2)


@pytest.mark.parametrize("delivered", [False, True])
def test_a_lost_request_or_reply_lands_once(user, token, monkeypatch, delivered):
    break_next_broadcast(user, monkeypatch, Unavailable("no answer"), delivered=delivered)
    user.send(token("mint", user.address, 1))
    assert (balance(user, token), sent(user)) == (1, 1)


def test_a_first_transaction_that_waits_for_its_block_lands_once(user, token, mining, monkeypatch):
    mining(False)
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="not mined yet"):
        patch.setattr(wallet, "PATIENCE", 0.5)
        user.send(token("mint", user.address, 1))
    user.chain.rpc("evm_mine")
    user.flush()
    user.chain.rpc("evm_mine")
    assert (balance(user, token), sent(user)) == (1, 1)


def test_a_transaction_that_a_reorganisation_dropped_is_sent_again(user, token):
    snapshot = user.chain.rpc("evm_snapshot")
    user.send(token("mint", user.address, 1))
    user.chain.rpc("evm_revert", snapshot)
    assert balance(user, token) == 0
    user.send(token("mint", user.address, 10))
    assert balance(user, token) == 11


def test_wallets_of_one_key_take_turns(user, token):
    def mint(amount):
        Wallet(Chain(user.chain.profile, user.chain.folder), user.account).send(token("mint", user.address, amount))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(mint, range(1, 11)))
    assert (balance(user, token), sent(user)) == (55, 10)


def test_a_nonce_that_another_home_used_is_given_up(user, token, monkeypatch, tmp_path):
    user.send(token("mint", user.address, 100))
    break_next_broadcast(user, monkeypatch, Killed(), delivered=False)
    with pytest.raises(Killed):
        user.send(token("mint", user.address, 1))
    Wallet(Chain(user.chain.profile, tmp_path / "elsewhere"), user.account).send(token("mint", user.address, 10))
    user.send(token("mint", user.address, 1000))
    assert balance(user, token) == 1110


def test_a_deposit_is_approved_exactly_and_only_if_it_is_held(user, token):
    def deposit(amount):
        user.send(Call(SPENDER, b"", "publish", deposit=(token.address, amount)))
        return user.chain.call(token("allowance", user.address, SPENDER))

    user.send(token("mint", user.address, 2 * 10**18))
    with pytest.raises(InputError, match="holds 2 FMT and needs 3 FMT to publish"):
        deposit(3 * 10**18)
    assert sent(user) == 1
    assert [deposit(5), deposit(3), deposit(8)] == [5, 5, 8]


def test_what_cannot_land_is_refused_before_anything_is_sent(node, user, token, tmp_path, monkeypatch):
    with pytest.raises(Refused, match=rf"ERC20InsufficientBalance\({user.address}, 0, 5\)"):
        user.send(token("transfer", SPENDER, 5))
    with pytest.raises(InputError, match=r"holds 0\.000000 ether and needs"):
        funded(node, tmp_path, ether=0).send(token("mint", SPENDER, 1))
    with pytest.raises(Unavailable, match="over the cap"):
        funded(node, tmp_path, max_fee_gwei=1e-9).send(token("mint", SPENDER, 1))
    assert (sent(user), user.flush()) == (0, 0)


def test_a_fee_that_fell_behind_is_raised_up_to_the_cap(tmp_path, request):
    node = Anvil(tmp_path / "chain")
    request.addfinalizer(node.stop)
    node.start()
    user = funded(node, tmp_path, max_fee_gwei=30)
    user.chain.rpc("evm_setAutomine", False)
    with ThreadPoolExecutor(1) as pool:
        landing = pool.submit(user.send, Call(SPENDER, b"", "pay", value=20 * 10**18))
        while not landing.done():
            if int(user.chain.rpc("txpool_status")["pending"], 16) or user.chain.block().number:
                user.chain.rpc("anvil_setNextBlockBaseFeePerGas", hex(20 * GWEI))
                user.chain.rpc("evm_mine")
            time.sleep(0.05)
    transaction = user.chain.rpc("eth_getTransactionByHash", landing.result()["transactionHash"])
    assert int(transaction["maxFeePerGas"], 16) == 30 * GWEI
    assert user.chain.ether(SPENDER) == 20 * 10**18


def test_an_account_without_a_password_signs_on_development_chains_only(tmp_path, request):
    node = Anvil(tmp_path / "chain", arguments=["--chain-id=1"])
    request.addfinalizer(node.stop)
    node.start()
    user = funded(node, tmp_path)
    with pytest.raises(InputError, match="chain 1 is not a devnet"):
        Wallet(Chain(Profile(rpc=node.url), tmp_path), user.account).send(Call(SPENDER, b"", "pay", value=1))
    assert sent(user) == 0
