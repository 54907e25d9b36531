"""A station's vouchers. Each is saved to disk before the forecast that it pays for is sent."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from marketplace.client.session import Session
from marketplace.higas.channels import Voucher
from marketplace.higas.station_link import StationLink
from marketplace.home.atomic_files import write_private
from marketplace.protocol.errors import Refused
from trainer.base.errors import InputError
from trainer.base.schema import Schema


class SavedVouchers(Schema):
    """The file that holds a station's vouchers from one company."""

    version: Literal[1] = 1
    vouchers: dict[int, Voucher] = Field({})  # the last one of each channel, by the channel's number
    sold: frozenset[int] = frozenset()  # the times whose forecasts are paid for, in seconds


class VoucherStore:
    """Checks, saves and cashes the vouchers that a station gets from its company."""

    def __init__(self, link: StationLink, folder: Path) -> None:
        self._link, self._path = link, folder / f"vouchers-{link.company}.json"
        self.saved = (
            SavedVouchers.parse(self._path.read_bytes(), str(self._path)) if self._path.exists() else SavedVouchers()
        )

    def take(self, time: int, price: int, turn: int, voucher: Voucher | None) -> None:
        """Accept a voucher for the forecast of `time`, unless that is paid. It must add `price` to the total."""
        if time in self.saved.sold:
            return
        channel, last = self._link.channel(turn), self.saved.vouchers.get(turn)
        balance = channel.balance(confirmed=True)
        if voucher is None or voucher.total < max(last.total if last else 0, balance.paid) + price:
            raise InputError("the voucher does not add the price of a forecast")
        if balance.ends_at or voucher.total > balance.deposited:
            raise InputError("the channel is under notice, or its confirmed deposit does not cover the voucher")
        try:  # only the contract knows every reason for which it would refuse a signature
            channel.market.chain.estimate(channel.payee, channel.cashing(voucher, channel.payee))
        except Refused:
            raise InputError("the voucher could not be cashed") from None
        changes = {"vouchers": self.saved.vouchers | {turn: voucher}, "sold": self.saved.sold | {time}}
        saved = self.saved.model_copy(update=changes)
        write_private(self._path, saved.encode())
        self.saved = saved

    def cash(self, session: Session, to: str, *, only_under_notice: bool = False) -> int:
        """Cash the last voucher of each channel, or only of those under notice. Return the amount sent to `to`."""
        cashed = 0
        for turn, voucher in self.saved.vouchers.items():
            channel = self._link.channel(turn)
            balance = channel.balance()
            if (due := min(voucher.total, balance.deposited) - balance.paid) > 0 and (
                balance.ends_at or not only_under_notice
            ):
                session.send(channel.cashing(voucher, to))
                cashed += due
        return cashed
