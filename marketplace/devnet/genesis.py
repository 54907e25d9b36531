"""What a devnet's chain must hold. Each step asks the chain what is missing, so a repeat finishes a cut-off run."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from marketplace.devnet.nodes import ChainNode
from marketplace.ethereum import deployment
from marketplace.ethereum.chain import Chain
from marketplace.home import keystore
from marketplace.home.profile import Profile

WEI_EACH = 1_000 * 10**18
TOKENS_EACH = 1_000_000 * 10**18


def create_accounts(folder: Path, names: Sequence[str]) -> None:
    """Create a devnet account, which has no password, for each name that is not taken."""
    taken = set(keystore.names(folder).values())
    for name in names:
        if name not in taken:
            keystore.create(name, folder, devnet=True)


def resume_clock(endpoints: Profile) -> None:
    """After a restart, move the chain's clock up to its last block's time, and mine a block.

    A chain restarts at the time of day even if its clock had been moved ahead, and calls see the last block's time.
    """
    chain = Chain(endpoints)
    if (lead := chain.block().timestamp - int(time.time())) > 0:
        chain.rpc("evm_increaseTime", lead)
    chain.rpc("evm_mine")


def provision(node: ChainNode, endpoints: Profile, folder: Path, known: Sequence[Profile]) -> Profile:
    """Deploy unless the chain holds the market of a `known` profile, and fund each unused account of `folder`."""
    # The sender and its journal are thrown away: the contracts have no owner, and anyone may mint the test token.
    with tempfile.TemporaryDirectory() as scratch:
        chain = Chain(endpoints, Path(scratch))
        sender = keystore.create("devnet", Path(scratch), devnet=True)
        _endow(chain, node, sender.address)
        market, token = _contracts(chain, sender, known)
        for address in keystore.names(folder):
            if not int(chain.rpc("eth_getTransactionCount", address, "latest"), 16):
                deployment.mint(chain, sender, token, address, TOKENS_EACH)
                _endow(chain, node, address)
    return endpoints.model_copy(update={"chain_id": chain.id, "market": market, "token": token})


def _contracts(chain: Chain, sender: keystore.Account, known: Sequence[Profile]) -> tuple[str, str]:
    for profile in known:
        if profile.market and profile.token and chain.rpc("eth_getCode", profile.market, "latest") != "0x":
            return profile.market, profile.token
    deployed = deployment.deploy(chain, sender, test_token=True)
    return deployed.market, str(deployed.token)


def _endow(chain: Chain, node: ChainNode, address: str) -> None:
    chain.rpc(node.set_balance, address, hex(WEI_EACH))
    chain.rpc(node.set_nonce, address, "0x1")  # Ganache runs a transaction with nonce 0 again each time it is sent
