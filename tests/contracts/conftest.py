"""One deployment serves every test, and each test's changes are undone. Do not use brownie's own isolation fixtures
here: they reset the chain, deployment included."""

import pytest
from eth_utils import keccak

from tests.contracts.support import vouchers
from tests.contracts.support.node import Bound, Node, private_anvil
from tests.contracts.support.trade import UNIT, Stack, Trade, by

FORTUNE = 10**6 * UNIT


@pytest.fixture(scope="session")
def buyer(accounts):
    return accounts[0].address


@pytest.fixture(scope="session")
def members(accounts):
    return sorted((account.address for account in accounts[1:4]), key=str.lower)


@pytest.fixture(scope="session")
def sellers(accounts):
    return [account.address for account in accounts[4:7]]


@pytest.fixture(scope="session")
def stranger(accounts):
    return accounts[7].address


@pytest.fixture(scope="session")
def payer(accounts):
    """An account whose key is known, so that it can sign vouchers."""
    account = accounts.add(keccak(text="payer"))
    accounts[8].transfer(account, "10 ether")
    return account


@pytest.fixture(scope="session")
def channel(PayChannel, stranger):
    return PayChannel.deploy(by(stranger))


@pytest.fixture(scope="session")
def market(Market, channel, stranger):
    return Market.deploy(channel, by(stranger))


@pytest.fixture(scope="session")
def issue(market, channel, buyer, members, sellers, stranger, payer):
    """Deploys a kind of token, and gives every party plenty of it, ready to deposit."""

    def issue(kind):
        token = kind.deploy(by(stranger))
        spenders = dict.fromkeys([buyer, *members, *sellers, stranger], market) | {payer.address: channel}
        for party, spender in spenders.items():
            token.mint(party, FORTUNE, by(party))
            token.approve(spender, FORTUNE, by(party))
        return token

    return issue


@pytest.fixture(scope="session")
def token(issue, TestToken):
    return issue(TestToken)


@pytest.fixture(scope="session")
def odd_token(issue, OddToken):
    return issue(OddToken)


@pytest.fixture(scope="session")
def compiled(Market, PayChannel):
    """The bytecode that brownie has just built, for tests that run on a chain of their own."""
    return {"Market": Market.bytecode, "PayChannel": PayChannel.bytecode}


@pytest.fixture(scope="session")
def node(compiled):
    """An Anvil beside brownie's chain, for thousands of transactions or a clock that stands still."""
    with private_anvil(compiled=compiled) as node:
        yield node


@pytest.fixture(scope="session")
def mine_at(web3):
    """brownie's own `chain.mine(timestamp=...)` does not work on Anvil."""
    return lambda timestamp: web3.manager.request_blocking("evm_mine", [int(timestamp)])


@pytest.fixture(scope="session")
def bare_node(web3):
    """A fast way to brownie's own chain, if that is Anvil."""
    return Node(web3.provider.endpoint_uri, gas=10**6) if web3.client_version.startswith("anvil") else None


@pytest.fixture(autouse=True)
def isolation(chain):
    chain.snapshot()
    yield
    chain.revert()


@pytest.fixture
def new_trade(market, channel, token, mine_at, bare_node, buyer, members, sellers):
    """Three sellers and a quorum of two in three, not yet published; keywords change the terms."""

    def new_trade(token=token, market=market, members=members, **changes):
        bare_market = bare_node and Bound(bare_node, "Market", market.address)
        return Trade(Stack(market, channel, token, mine_at, bare_market), buyer, members, sellers, **changes)

    return new_trade


@pytest.fixture
def trade(new_trade):
    return new_trade()


@pytest.fixture
def direct(channel, token, payer, stranger):
    """A direct channel from `payer` to `stranger` that holds 100 base units."""
    direct = vouchers.Channel(payer.address, stranger, token.address)
    channel.fund(direct, 100, by(payer))
    return direct


@pytest.fixture
def voucher(channel, payer, chain):
    """Gives the arguments of `execute` but for the recipient; keywords change what is signed."""

    def voucher(direct, total, key=payer.private_key, contract=channel.address):
        return direct, total, vouchers.sign(key, direct, total, contract=contract, chain_id=chain.id)

    return voucher
