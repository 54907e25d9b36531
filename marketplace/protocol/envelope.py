"""Encryption of one file for several readers.

    "FMENV" | version (1 byte) | readers (2 bytes) | for each: key hint (8), sealed box (80) | secret box

The secret box holds a label, a newline and the payload. The label says what the file is for, so it cannot be replayed
for another task, round or sender. Votes and posts commit to the SHA-256 of that plaintext, which every reader checks.
"""

import hashlib
import struct
from collections.abc import Iterable
from contextlib import suppress

import nacl.utils
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, PublicKey, SealedBox
from nacl.secret import SecretBox

from marketplace.protocol.terms import MAX_COMMITTEE, MAX_SELLERS
from trainer.base.errors import InputError

HEAD = struct.Struct(">5sBH")
READER = struct.Struct(">8s80s")
MAGIC, VERSION = b"FMENV", 1
MAX_READERS = MAX_SELLERS + MAX_COMMITTEE + 1
OVERHEAD = HEAD.size + MAX_READERS * READER.size + 1024  # the most that sealing adds to a payload


def digest(label: str, payload: bytes) -> bytes:
    """The SHA-256 of label and payload, which is what the chain records of an encrypted file."""
    hashed = hashlib.sha256(f"{label}\n".encode())
    hashed.update(payload)
    return hashed.digest()


def seal(label: str, payload: bytes, readers: Iterable[bytes]) -> bytes:
    """Encrypt a payload under a label, so that the holder of any of the public keys in `readers` can open it."""
    secret = nacl.utils.random(SecretBox.KEY_SIZE)
    entries = []
    for key in dict.fromkeys(readers):
        with suppress(CryptoError):  # skip an invalid key, so that its owner cannot block the other readers
            entries.append(READER.pack(key[:8], SealedBox(PublicKey(key)).encrypt(secret)))
    box = SecretBox(secret).encrypt(f"{label}\n".encode() + payload)
    return b"".join([HEAD.pack(MAGIC, VERSION, len(entries)), *entries, box])


def unseal(label: str, sealed: bytes, key: PrivateKey, expected: bytes) -> bytes:
    """Decrypt a file. Raises InputError unless it is for this key, bears this label and has the expected digest."""
    magic, version, count = HEAD.unpack_from(sealed.ljust(HEAD.size))
    end = HEAD.size + count * READER.size
    if magic != MAGIC or count > MAX_READERS or end > len(sealed):
        raise InputError("it is not an encrypted fedmarket file")
    if version != VERSION:
        raise InputError(f"it is in format {version}, which this release does not know")
    secret = _secret(sealed[HEAD.size : end], key)
    try:
        found, _, payload = SecretBox(secret).decrypt(sealed[end:]).partition(b"\n")
    except CryptoError:
        raise InputError("it is damaged") from None
    if found != label.encode():
        raise InputError("it was made for another task, round or sender")
    if digest(label, payload) != expected:
        raise InputError("it does not match its digest on chain")
    return payload


def _secret(entries: bytes, key: PrivateKey) -> bytes:
    """Find this reader's entry, and decrypt the file's symmetric key from it."""
    hint = bytes(key.public_key)[:8]
    for reader, box in READER.iter_unpack(entries):
        if reader == hint:
            with suppress(CryptoError):
                return SealedBox(key).decrypt(box)
    raise InputError("it is not encrypted to this reader")
