"""Token amounts in base units and in whole tokens."""

from decimal import Decimal

import pytest

from marketplace.ethereum.tokens import MAX_AMOUNT, Token
from trainer.base.errors import InputError


@pytest.mark.parametrize("decimals", [0, 6, 18, 255])
def test_amounts_convert_exactly(decimals):
    token = Token("", "T", decimals)
    for units in (0, 1, 10**21, MAX_AMOUNT):
        assert token.units(token.whole(units), "the budget") == units


def test_amounts_read_as_people_write_them():
    token = Token("", "T", 6)
    assert (str(token.whole(10**9)), token.text(1_234_500_000)) == ("1000", "1,234.5 T")


@pytest.mark.parametrize("amount", ["-1", "NaN", "Infinity", "1e40", "0.0000001", "1e-99999999", f"1.{'0' * 500}1"])
def test_an_amount_is_never_rounded(amount):
    with pytest.raises(InputError, match="the budget"):
        Token("", "T", 6).units(Decimal(amount), "the budget")
