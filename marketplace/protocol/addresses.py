"""Addresses as users type them: of accounts and contracts, and of nodes."""

import re
from typing import Annotated

from pydantic import AfterValidator

PATTERN = re.compile(r"0x[0-9a-fA-F]{40}")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


def checked(text: str) -> str:
    """The checksummed address, or a ValueError that quotes nothing that could be a key."""
    from eth_utils import is_checksum_address, is_checksum_formatted_address, to_checksum_address

    if not PATTERN.fullmatch(text):
        raise ValueError("an address is 0x and 40 hex digits; copy it again")
    if is_checksum_formatted_address(text) and not is_checksum_address(text):
        raise ValueError(f"{text} fails its checksum, so it holds a typing error; copy the address again")
    return to_checksum_address(text)


Address = Annotated[str, AfterValidator(checked)]


def proxies(host: str) -> dict[str, str]:
    """The `proxies` of a request to `host`. The proxy that HTTP_PROXY names cannot reach this machine's loopback."""
    return {"no_proxy": host} if _LOOPBACK.fullmatch(host) else {}
