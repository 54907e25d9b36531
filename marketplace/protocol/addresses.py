"""Addresses as users type them: of accounts and contracts, and of nodes."""

import re
from typing import Annotated

from pydantic import AfterValidator

PATTERN = re.compile(r"0x[0-9a-fA-F]{40}")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


def checked(text: str) -> str:
    """Return the checksummed form of an address, or raise ValueError.

    Malformed text is never quoted in the error, as it could be a private key pasted by mistake.
    """
    from eth_utils import is_checksum_address, is_checksum_formatted_address, to_checksum_address

    if not PATTERN.fullmatch(text):
        raise ValueError("an address is 0x and 40 hex digits; copy it again")
    if is_checksum_formatted_address(text) and not is_checksum_address(text):
        raise ValueError(f"{text} fails its checksum, so it holds a typing error; copy the address again")
    return to_checksum_address(text)


Address = Annotated[str, AfterValidator(checked)]


def proxies(host: str) -> dict[str, str]:
    """The `proxies` setting for a request to `host`: loopback is reached directly, whatever HTTP_PROXY says."""
    return {"no_proxy": host} if _LOOPBACK.fullmatch(host) else {}
