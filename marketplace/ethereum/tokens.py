"""ERC-20 amounts as people write them and as contracts count them."""

from decimal import Context, Decimal
from functools import lru_cache
from typing import NamedTuple

from marketplace.ethereum.abi import Call, erc20
from marketplace.ethereum.chain import Chain
from marketplace.protocol.errors import Refused
from trainer.base.errors import InputError

EXACT = Context(prec=400)  # the default of 28 digits would round money
MAX_AMOUNT = 2**128 - 1


class Token(NamedTuple):
    """An ERC-20 token, and the conversion between its base units and whole tokens."""

    address: str
    symbol: str
    decimals: int

    @staticmethod
    @lru_cache(maxsize=256)
    def at(chain: Chain, address: str) -> "Token":
        """Read a token's symbol and decimals.

        Both are optional in ERC-20: without decimals, amounts are in base units.
        """

        def optional(function: str) -> str | int | None:
            try:
                return chain.call(erc20(address)(function))
            except Refused:
                return None

        return Token(address, str(optional("symbol") or "tokens")[:16], int(optional("decimals") or 0))

    def units(self, amount: Decimal, what: str) -> int:
        """Convert whole tokens to base units, refusing to round. `what` names the amount in errors."""
        if not amount.is_finite() or not 0 <= amount <= self.whole(MAX_AMOUNT):
            raise InputError(f"{what} cannot be {amount}; give an amount from 0 to {self.whole(MAX_AMOUNT):.3g}")
        units = int(amount.scaleb(self.decimals, EXACT))
        if self.whole(units) != amount:
            raise InputError(f"{what} is {amount}, but {self.symbol} has {self.decimals} decimals; round it")
        return units

    def whole(self, units: int) -> Decimal:
        """Convert base units to whole tokens, exactly."""
        return Decimal(f"{Decimal(units).scaleb(-self.decimals, EXACT).normalize(EXACT):f}")  # 1000, not 1E+3

    def text(self, units: int) -> str:
        """Write an amount of base units for people, such as "1,234.5 USDC"."""
        return f"{self.whole(units):,f} {self.symbol}"


def approvals(
    chain: Chain, token: str, owner: str, spender: str, amount: int, block: int | str = "latest"
) -> list[Call]:
    """The calls that `owner` must send before `spender` can pull `amount`. They approve that much and no more."""
    contract = erc20(token)
    allowed = chain.call(contract("allowance", owner, spender), block)
    if allowed >= amount:
        return []
    reset = [contract("approve", spender, 0)] if allowed else []  # some tokens change an allowance only from zero
    return [*reset, contract("approve", spender, amount)]
