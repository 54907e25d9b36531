"""PayChannel's direct channels, for payer and payee. A voucher names a running total, so only the last is cashed."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from marketplace.client.market import Market
from marketplace.ethereum import finality
from marketplace.ethereum.abi import Call
from marketplace.ethereum.tokens import MAX_AMOUNT
from marketplace.home.keystore import Account
from marketplace.protocol import signed
from trainer.base.schema import Schema


class Voucher(Schema):
    """A payer's signed promise of `total` base units on one channel, which includes all earlier vouchers."""

    total: int = Field(gt=0, le=MAX_AMOUNT)
    signature: str = Field(pattern=r"^[0-9a-f]{130}$")


class Balance(NamedTuple):
    """A channel's state on the chain: all that was ever deposited and paid out, and when its notice ends."""

    deposited: int
    paid: int
    ends_at: int  # zero until the payer gives notice


@dataclass(frozen=True)
class Channel:
    """One channel, identified by its terms. Methods that end in -ing build a call for `Session.send`."""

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
        """The channel's key in the contract."""
        return signed.channel_id(*self._terms)

    def balance(self, *, confirmed: bool = False) -> Balance:
        """Read the balance at the latest block, or at the last confirmed one."""
        chain = self.market.chain
        block = finality.last_confirmed(chain, chain.block()) if confirmed and not chain.instant else "latest"
        return Balance(*chain.call(self.market.channel("balanceOf", self.id), block))

    def sign(self, payer: Account, total: int) -> Voucher:
        """Sign a voucher. Signatures are deterministic, so the same total always gives the same voucher."""
        message = signed.voucher_message(self.market.chain.id, self.market.channel.address, self.id, total)
        return Voucher(total=total, signature=bytes(payer.signer.sign_message(message).signature).hex())

    def funding(self, deposited: int) -> Call:
        """The call that raises the channel's total deposit to `deposited`."""
        more = deposited - self.balance().deposited
        return self.market.channel("fund", self._terms, deposited, deposit=(self.token, more))

    def cashing(self, voucher: Voucher, to: str) -> Call:
        """The payee's call that sends what a voucher still owes to the address `to`."""
        return self.market.channel("execute", self._terms, voucher.total, bytes.fromhex(voucher.signature), to)

    def giving_notice(self) -> Call:
        """The payer's call that starts the notice period, after which it can reclaim what is left."""
        return self.market.channel("giveNotice", self._terms)

    def reclaiming(self, to: str) -> Call:
        """The payer's call that sends the unspent deposit to the address `to`, once the notice is over."""
        return self.market.channel("reclaim", self._terms, to)
