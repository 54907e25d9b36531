"""Amounts as people read them, in the terminal and on pages."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from marketplace.ethereum.tokens import Token

JsonObject = Mapping[str, Any]
SHOWN_DIGITS = 4


def amount(units: int | None, token: JsonObject) -> Decimal | None:
    """Base units as whole tokens, cut to four decimals, or to four significant digits if that shows more."""
    if units is None:
        return None
    hidden = max(min(token["decimals"] - SHOWN_DIGITS, len(str(units)) - SHOWN_DIGITS), 0)
    return Token(**token).whole(units - units % 10**hidden)


def money(units: int | None, token: JsonObject) -> str | None:
    """An amount with its token's symbol, or None if there is no amount."""
    return None if units is None else f"{amount(units, token):,f} {token['symbol']}"
