"""PayChannel's direct channels, for payer and payee. A voucher names a growing total, so the last one pays for all."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import eth_abi
from eth_account.messages import encode_typed_data
from eth_utils import keccak
from pydantic import Field

from marketplace.client.market import Market
from marketplace.ethereum.abi import Call
from marketplace.ethereum.tokens import MAX_AMOUNT
from marketplace.home.keystore import Account
from trainer.base.schema import Schema

VOUCHER = {"Voucher": [{"name": "channel", "type": "bytes32"}, {"name": "total", "type": "uint128"}]}


class Voucher(Schema):
    total: int = Field(gt=0, le=MAX_AMOUNT)
    signature: str = Field(pattern=r"^[0-9a-f]{130}$")


class Balance(NamedTuple):
    deposited: int
    paid: int
    ends_at: int  # zero until the payer gives notice


@dataclass(frozen=True)
class Channel:
    market: Market
    payer: str
    payee: str
    token: str
    notice: int  # seconds
    salt: int

    @property
    def _terms(self) -> tuple[str, str, str, int, int]:
        return self.payer, self.payee, self.token, self.notice, self.salt

    @cached_property
    def id(self) -> bytes:
        return keccak(eth_abi.encode(["address", "address", "address", "uint32", "uint64"], self._terms))

    def balance(self, *, confirmed: bool = False) -> Balance:
        chain = self.market.chain
        behind = self.market.confirmations if confirmed else 0
        block = chain.block().number - behind if behind else "latest"
        return Balance(*chain.call(self.market.channel("balanceOf", self.id), block))

    def sign(self, payer: Account, total: int) -> Voucher:
        """The same total always gives the same voucher."""
        domain = {"name": "fedmarket PayChannel", "version": "1", "chainId": self.market.chain.id}
        domain["verifyingContract"] = self.market.channel.address
        message = encode_typed_data(domain, VOUCHER, {"channel": self.id, "total": total})
        return Voucher(total=total, signature=bytes(payer.signer.sign_message(message).signature).hex())

    def funding(self, deposited: int) -> Call:
        """Up to this total."""
        more = deposited - self.balance().deposited
        return self.market.channel("fund", self._terms, deposited, deposit=(self.token, more))

    def cashing(self, voucher: Voucher, to: str) -> Call:
        return self.market.channel("execute", self._terms, voucher.total, bytes.fromhex(voucher.signature), to)

    def giving_notice(self) -> Call:
        return self.market.channel("giveNotice", self._terms)

    def reclaiming(self, to: str) -> Call:
        return self.market.channel("reclaim", self._terms, to)
