"""What a devnet's chain must hold. Each step asks the chain what is missing, so a repeat finishes a cut-off run."""

from collections.abc import Sequence
from pathlib import Path

from marketplace import deployment, keys
from marketplace.chain import Chain
from marketplace.devnet.nodes import ChainNode
from marketplace.profile import Profile

WEI_EACH = 1_000 * 10**18
TOKENS_EACH = 1_000_000 * 10**18


def create_accounts(folder: Path, names: Sequence[str]) -> None:
    taken = set(keys.names(folder).values())
    for name in names:
        if name not in taken:
            keys.create(name, folder, devnet=True)


def provision(node: ChainNode, endpoints: Profile, folder: Path, known: Sequence[Profile]) -> Profile:
    """Deploy unless the chain holds the market of a `known` profile, and fund each new account of `folder`."""
    chain = Chain(endpoints)
    create_accounts(node.folder, ["deployer"])
    deployer = keys.load("deployer", node.folder)
    if _unused(chain, deployer.address):
        _endow(chain, node, deployer.address)
    for profile in known:
        if profile.market and profile.token and chain.rpc("eth_getCode", profile.market, "latest") != "0x":
            market, token = profile.market, profile.token
            break
    else:
        deployed = deployment.deploy(chain, deployer, test_token=True)
        market, token = deployed.market, deployed.token
    for address in keys.names(folder):
        if _unused(chain, address):
            deployment.mint(chain, deployer, token, address, TOKENS_EACH)
            _endow(chain, node, address)
    return endpoints.model_copy(
        update={"chain_id": int(chain.rpc("eth_chainId"), 16), "market": market, "token": token}
    )


def _unused(chain: Chain, address: str) -> bool:
    return int(chain.rpc("eth_getTransactionCount", address, "latest"), 16) == 0


def _endow(chain: Chain, node: ChainNode, address: str) -> None:
    chain.rpc(node.set_balance, address, hex(WEI_EACH))
    chain.rpc(node.set_nonce, address, "0x1")  # Ganache runs a transaction with nonce 0 again each time it is sent
