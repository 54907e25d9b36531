"""Which contracts are deployed, and in what order."""

from collections.abc import Callable
from typing import NamedTuple

from marketplace.ethereum.abi import checksummed, erc20, interface
from marketplace.ethereum.chain import Chain
from marketplace.ethereum.wallet import Wallet
from marketplace.home.keystore import Account


class Deployment(NamedTuple):
    """The addresses of the deployed contracts. `token` is None unless a test token was asked for."""

    market: str
    channel: str
    token: str | None


def plan(create: Callable[..., str], *, test_token: bool) -> Deployment:
    """Deploy the contracts in order through `create(name, *arguments)`, which deploys one and returns its address."""
    channel = create("PayChannel")
    return Deployment(create("Market", channel), channel, create("TestToken") if test_token else None)


def deploy(chain: Chain, account: Account, *, test_token: bool) -> Deployment:
    """Deploy the pay channel and the market from `account`, and a test token if asked."""
    wallet = Wallet(chain, account)

    def create(name: str, *arguments: object) -> str:
        return checksummed(wallet.send(interface(name).create(*arguments))["contractAddress"])

    return plan(create, test_token=test_token)


def mint(chain: Chain, account: Account, token: str, to: str, amount: int) -> None:
    """Mint `amount` base units of the test token for `to`."""
    Wallet(chain, account).send(erc20(token)("mint", to, amount))
