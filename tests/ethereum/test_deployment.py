"""Deploying under the newer rules for gas."""

import pytest

from marketplace.devnet import Anvil, tools
from marketplace.devnet.nodes import ChainNode
from marketplace.devnet.processes import HOST
from marketplace.ethereum import deployment
from marketplace.ethereum.abi import Contract
from marketplace.ethereum.chain import Chain
from marketplace.ethereum.wallet import MAX_GAS
from marketplace.home import keystore
from marketplace.home.profile import Profile

AMSTERDAM = (
    'export default { networks: { node: { type: "edr-simulated", hardfork: "amsterdam", transactionGasCap: false } } };'
)


class Hardhat(ChainNode):
    """A chain that prices new storage as EIP-8037 does."""

    name, set_balance = "hardhat", "hardhat_setBalance"

    def environment(self):
        return super().environment() | {"HARDHAT_DISABLE_TELEMETRY": "true", "CI": "true"}

    def prepare(self, port):
        (self.folder / "node_modules").symlink_to(tools.hardhat() / "node_modules")
        (self.folder / "package.json").write_text('{"type": "module"}')
        (self.folder / "hardhat.config.js").write_text(AMSTERDAM)
        return [str(tools.node()), "node_modules/.bin/hardhat", "node", "--hostname", HOST, "--port", str(port)]


@pytest.mark.parametrize("eip", [7825, 8037])
def test_the_market_deploys_whether_the_chain_caps_a_transactions_gas_or_needs_more(tmp_path, request, eip):
    capped = ["--hardfork=osaka", "--enable-tx-gas-limit"]
    node = Anvil(tmp_path / "chain", arguments=capped) if eip == 7825 else Hardhat(tmp_path / "chain")
    request.addfinalizer(node.stop)
    node.start()
    chain, account = Chain(Profile(rpc=node.url), tmp_path), keystore.create("deployer", tmp_path, devnet=True)
    chain.rpc(node.set_balance, account.address, hex(10**20))
    market = deployment.deploy(chain, account, test_token=False).market
    assert chain.call(Contract("Market", market)("VERSION")) == 1
    assert (int(chain.rpc("eth_getBlockByNumber", "latest", False)["gasUsed"], 16) > MAX_GAS) == (eip == 8037)
