"""`brownie run deploy`. On a live network, name a brownie account: `brownie run deploy main NAME --network ID`."""

from brownie import accounts, project
from brownie._config import CONFIG

from marketplace.ethereum.deployment import Deployment, plan


def main(account: str | None = None) -> Deployment:
    """Deploy the contracts from this brownie account, or from the first one of a development network."""
    development = CONFIG.network_type == "development"
    if not (account or development):
        raise SystemExit("error: a live network needs an account; run `brownie run deploy main NAME --network ID`")
    sender = accounts.load(account) if account else accounts[0]
    contracts = project.get_loaded_projects()[0]

    def create(name: str, *arguments: object) -> str:
        return contracts[name].deploy(*arguments, {"from": sender}).address

    deployed = plan(create, test_token=development)
    for name, address in deployed._asdict().items():
        if address:
            print(f"{name:<8} {address}")
    return deployed
