"""Accounts: Ethereum keys in standard encrypted keystores, one file a name. No message here ever quotes a key."""

import json
import os
import re
import secrets
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from eth_utils import to_checksum_address
from filelock import FileLock
from nacl.encoding import RawEncoder
from nacl.hash import blake2b
from nacl.public import PrivateKey

from marketplace.home.atomic_files import write_private
from marketplace.home.profile import home
from marketplace.protocol import addresses
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

MAX_KEYSTORE_BYTES = 16_384
SCRYPT_COST = 2**18  # geth's standard setting: 256 MiB for each guess
_MAX_KDF_WORK = 2**24  # scrypt's n * r * p, or PBKDF2's iterations
_DEVNET_MARK = "x-fedmarket-devnet"
_NAME = re.compile(r"(?!0[xX])[A-Za-z0-9][A-Za-z0-9._-]{0,31}")  # too short to be a key pasted by mistake
_HEX_KEY = re.compile(rb"(?:0x)?([0-9a-fA-F]{64})")


@dataclass(frozen=True)
class Account:
    """An unlocked account, which can sign transactions and decrypt files."""

    name: str
    signer: "LocalAccount" = field(repr=False)
    devnet: bool = False  # no password guards its key, so it must hold nothing of value

    @property
    def address(self) -> str:
        """The checksummed Ethereum address."""
        return self.signer.address

    @cached_property
    def box_key(self) -> PrivateKey:
        """The X25519 key that opens files sent to this account.

        It is derived from the signing key with keyed BLAKE2b, as libsodium derives keys, so one backup covers both.
        """
        return PrivateKey(blake2b(b"", 32, key=bytes(self.signer.key), person=b"fedmarket box v1", encoder=RawEncoder))


@dataclass(frozen=True)
class AccountInfo:
    """What can be read from a keystore without its password."""

    name: str
    address: str
    devnet: bool
    path: Path


def list_accounts(folder: Path | None = None) -> list[AccountInfo]:
    """The stored accounts, sorted by name. `folder` is the home, by default FEDMARKET_HOME."""
    return [_read_info(path) for path in sorted(_keystores(folder).glob("*.json"), key=lambda path: path.stem)]


def names(folder: Path | None = None) -> dict[str, str]:
    """Each account's name, by address."""
    return {info.address: info.name for info in list_accounts(folder)}


def address_of(name_or_address: str, folder: Path | None = None) -> str:
    """The checksummed address of a stored account, or of an address as it was typed."""
    if not addresses.PATTERN.fullmatch(name_or_address):
        return _find(name_or_address, folder).address
    try:
        return addresses.checked(name_or_address)
    except ValueError as error:
        raise InputError(str(error)) from None


def load(name_or_address: str, folder: Path | None = None) -> Account:
    """Unlock a stored account, taking its password from the environment or a prompt."""
    info = _find(name_or_address, folder)
    return Account(info.name, _unlock(info.path.read_bytes(), f"account {info.name}"), info.devnet)


def create(name: str, folder: Path | None = None, *, devnet: bool = False, secret: bytes | None = None) -> Account:
    """Store a fresh key, or `secret`: the text of a hex key or of a keystore. A devnet account has no password."""
    if not _NAME.fullmatch(name):
        raise InputError("an account's name has 1 to 32 letters, digits, dots, dashes or underscores, and no 0x first")
    path = _keystores(folder) / f"{name}.json"
    _refuse_taken(path)  # before the user types a password
    signer = _signer(secrets.token_bytes(32)) if secret is None else _read_secret(secret)
    if devnet:
        keystore = signer.encrypt("", kdf="pbkdf2", iterations=1) | {_DEVNET_MARK: True}
    else:
        keystore = signer.encrypt(_password(f"account {name}", new=True), kdf="scrypt", iterations=SCRYPT_COST)
    cipher = keystore["crypto"]["cipherparams"]
    cipher["iv"] = cipher["iv"].zfill(32)  # eth-keyfile drops leading zero bytes; the format wants all 16
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    path.parent.chmod(0o700)
    with FileLock(path.parent / ".lock", mode=0o600):
        _refuse_taken(path)
        if existing := names(folder).get(signer.address):
            raise InputError(f"that key is already stored as {existing}; use that account")
        write_private(path, json.dumps(keystore).encode())
    return Account(name, signer, devnet)


def _keystores(folder: Path | None) -> Path:
    return (folder or home()) / "accounts"


def _refuse_taken(path: Path) -> None:
    if path.exists():
        raise InputError(f"there is already an account named {path.stem}; choose another name")


def _find(name_or_address: str, folder: Path | None) -> AccountInfo:
    if addresses.PATTERN.fullmatch(name_or_address):
        address = address_of(name_or_address)
        for info in list_accounts(folder):
            if info.address == address:
                return info
    elif not _NAME.fullmatch(name_or_address):
        raise InputError(
            "that is neither an account's name nor an address (0x and 40 hex digits); see `fedmarket account list`"
        )
    elif (path := _keystores(folder) / f"{name_or_address}.json").exists():
        return _read_info(path)
    raise InputError(
        f"{_keystores(folder)} holds no account {name_or_address}; see `fedmarket account list`, `new` and `import`"
    )


def _read_info(path: Path) -> AccountInfo:
    try:
        keystore = json.loads(path.read_bytes())
        return AccountInfo(path.stem, to_checksum_address(keystore["address"]), _DEVNET_MARK in keystore, path)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a keystore; restore it from a backup, or move it away") from None


def _read_secret(secret: bytes) -> "LocalAccount":
    if len(secret) > MAX_KEYSTORE_BYTES:
        raise InputError(f"a key or keystore has at most {MAX_KEYSTORE_BYTES:,} bytes; check the file")
    if match := _HEX_KEY.fullmatch(secret.strip()):
        return _signer(bytes.fromhex(match[1].decode()))
    return _unlock(secret, "the imported key")


def _signer(key: bytes) -> "LocalAccount":
    import eth_account
    from eth_keys.constants import SECPK1_N

    if len(key) != 32 or not 0 < int.from_bytes(key) < SECPK1_N:
        raise InputError("that number is not an Ethereum private key; copy the key again")
    return eth_account.Account.from_key(key)


def _unlock(text: bytes, what: str) -> "LocalAccount":
    import eth_account

    try:
        keystore = {name.lower(): value for name, value in json.loads(text).items()}
        if _kdf_work(keystore["crypto"]["kdfparams"]) > _MAX_KDF_WORK:
            raise InputError(f"{what} would take too long to unlock; export it with standard settings")
        password = "" if _DEVNET_MARK in keystore else _password(what)
        signer = _signer(bytes(eth_account.Account.decrypt(keystore, password)))
        # The keystore's MAC leaves out the IV, so a damaged IV decrypts to a wrong key without an error.
        if to_checksum_address(keystore.get("address", signer.address)) != signer.address:
            raise InputError(f"{what} holds a key that does not match its address; restore it from a backup")
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError, RuntimeError, OverflowError) as error:
        if "MAC mismatch" in str(error):
            raise InputError(f"wrong password for {what}; try again, or correct FEDMARKET_PASSWORD(_FILE)") from None
        raise InputError(f"{what} is neither 64 hex digits nor a version 3 keystore; check its source") from None
    return signer


def _kdf_work(cost: dict[str, Any]) -> int:
    """Roughly how many steps a keystore's key derivation takes, for PBKDF2 or scrypt."""
    steps = int(cost["c"]) if "c" in cost else int(cost["n"]) * int(cost["r"]) * int(cost["p"])
    return steps * max(int(cost["dklen"]) // 32, 1)


def _password(what: str, *, new: bool = False) -> str:
    if password := os.environ.get("FEDMARKET_PASSWORD"):
        return password
    if path := os.environ.get("FEDMARKET_PASSWORD_FILE"):
        try:
            password = Path(path).read_text(encoding="utf-8-sig").partition("\n")[0]
        except (OSError, ValueError):
            raise InputError("FEDMARKET_PASSWORD_FILE names no readable UTF-8 file; correct it") from None
    elif sys.stdin.isatty() or sys.stderr.isatty():
        question = f"{'New password' if new else 'Password'} for {what}"
        password = click.prompt(question, "", hide_input=True, confirmation_prompt=new, show_default=False, err=True)
    else:
        raise InputError(f"{what} needs a password; set FEDMARKET_PASSWORD_FILE or FEDMARKET_PASSWORD")
    if new and not password:
        raise InputError("an empty password would leave the key unprotected; choose one")
    return password or ""
