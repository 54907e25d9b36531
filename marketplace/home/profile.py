"""Where the chain and IPFS are. Settings come from flags, `FEDMARKET_*` variables and the profile, in that order."""

import os
import re
from pathlib import Path
from typing import Any, Literal

import platformdirs
import tomlkit
from pydantic import Field, field_validator

from marketplace.home.atomic_files import write_private
from marketplace.protocol.addresses import Address
from trainer.base.errors import InputError
from trainer.base.schema import Schema, read_toml


def home() -> Path:
    """The folder of the profile, the keystores and the daemons' state."""
    return Path(os.environ.get("FEDMARKET_HOME") or platformdirs.user_data_dir("fedmarket")).absolute()


class Profile(Schema):
    """The settings that say which chain, market, IPFS node and account to use."""

    version: Literal[1] = 1
    rpc: str | None = Field(None, repr=False)  # a hosted node's URL holds its secret
    ipfs: str | None = Field(None, repr=False)
    chain_id: int | None = Field(None, gt=0)
    market: Address | None = None
    token: Address | None = None  # the token of a task file that names none
    account: str | None = None
    confirmations: int | str | None = None  # what to wait for before acting on a block: blocks, seconds or a tag
    max_fee_gwei: float = Field(100, gt=0)
    devnet: bool = False

    @field_validator("confirmations", mode="before")
    @classmethod
    def _blocks_seconds_or_tag(cls, given: object) -> int | str | None:
        if given is None:
            return None
        if not re.fullmatch("[0-9]{1,9}s?|safe|finalized", wait := str(given).strip().lower()):
            raise ValueError("write a number of blocks such as 2, of seconds such as 30s, or safe or finalized")
        return int(wait) if wait.isdigit() else wait

    def require(self, name: str) -> Any:
        """Return a setting, or raise an InputError that says how to set it."""
        if (value := getattr(self, name)) is None:
            cure = "" if name == "account" else ", or run `fedmarket devnet up`"
            raise InputError(f"no {name} is set; pass --{name.replace('_', '-')} or set FEDMARKET_{name.upper()}{cure}")
        return value


def load(folder: Path | None = None, **flags: object) -> Profile:
    """The settings in force: `flags` override FEDMARKET_* variables, which override the stored profile."""
    path = (folder or home()) / "profile.toml"
    saved = stored(folder).model_dump(exclude_unset=True)
    settings = Profile.model_fields.keys() - {"version", "devnet"}  # these two can be set only in the file
    variables = {name: os.environ.get(f"FEDMARKET_{name.upper()}") for name in settings}
    given = {name: value for layer in (variables, flags) for name, value in layer.items() if value not in (None, "")}
    if saved.get("devnet") and given.get("rpc", saved.get("rpc")) != saved.get("rpc"):
        saved |= {"devnet": False, "confirmations": None}  # a devnet's lax settings are unsafe on another chain
    return Profile.parse(saved | given, f"settings ({path} and FEDMARKET_*)")


def stored(folder: Path | None = None) -> Profile:
    """The stored profile alone, without flags or variables."""
    path = (folder or home()) / "profile.toml"
    return Profile.parse(read_toml(path) if path.exists() else {}, str(path))


def save(profile: Profile, folder: Path | None = None) -> None:
    """Write the profile to `profile.toml` in the home."""
    write_private((folder or home()) / "profile.toml", tomlkit.dumps(profile.model_dump(exclude_none=True)).encode())
