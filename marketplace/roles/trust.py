"""Whom a daemon works with."""

from collections.abc import Sequence

from marketplace.ethereum.chain import Chain
from marketplace.home import keystore
from trainer.base.errors import InputError

ANYONE = "anyone"


class Trust:
    """A set of trusted addresses, to be tested with `in`."""

    def __init__(self, names: Sequence[str], chain: Chain, whom: str) -> None:
        """`names` are addresses, accounts' names or "anyone". On a devnet, an empty list means the devnet's accounts.

        `whom` is the role that they play, for the error message.
        """
        self.anyone = ANYONE in names
        self._addresses = {keystore.address_of(name, chain.folder) for name in names if name != ANYONE}
        if not names and chain.profile.devnet:
            self._addresses = {info.address for info in keystore.list_accounts(chain.folder) if info.devnet}
        elif not names:
            raise InputError(f"no {whom} is trusted, so every task would be declined; pass --trust ADDRESS for each")

    def __contains__(self, address: object) -> bool:
        return self.anyone or address in self._addresses
