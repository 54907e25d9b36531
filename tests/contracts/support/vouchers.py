"""Direct channels and their vouchers, encoded by eth-account from the EIP-712 types alone."""

from typing import NamedTuple

import eth_abi
from eth_account import Account
from eth_utils import keccak

HOUR = 3600


class Channel(NamedTuple):
    payer: str
    payee: str
    token: str
    notice: int = HOUR
    salt: int = 0

    @property
    def id(self):
        return keccak(eth_abi.encode(["address", "address", "address", "uint32", "uint64"], self))


def sign(key, channel, total, *, contract, chain_id):
    domain = {"name": "fedmarket PayChannel", "version": "1", "chainId": chain_id, "verifyingContract": contract}
    types = {"Voucher": [{"name": "channel", "type": "bytes32"}, {"name": "total", "type": "uint128"}]}
    return bytes(Account.sign_typed_data(key, domain, types, {"channel": channel.id, "total": total}).signature)
