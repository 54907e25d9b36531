"""Assertions that many tests share."""

import contextlib
import re

import brownie


def refused(error, *arguments):
    """The block must revert with this custom error and these arguments."""
    expected = f"{error}: {', '.join(map(str, arguments))}"
    return brownie.reverts(revert_pattern=f"(?i){re.escape(expected)}")  # brownie shows addresses in lower case


@contextlib.contextmanager
def balances_change(token, changes):
    before = {holder: token.balanceOf(holder) for holder in changes}
    yield
    assert {holder: token.balanceOf(holder) - held for holder, held in before.items()} == changes


def emitted(receipt, event):
    return {name: plain(value) for name, value in receipt.events[event].items()}


def plain(value):
    """brownie's value as a built-in type, which compares strictly."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    return next(kind(value) for kind in (int, bytes, str) if isinstance(value, kind))
