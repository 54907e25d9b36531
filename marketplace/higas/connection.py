"""A TCP connection between two accounts, authenticated and encrypted.

Each side signs a fresh X25519 key with its Ethereum key, and the answering side signs both. Frames are NaCl boxes under
counted nonces, so none can be changed, replayed or reordered. A reader refuses an oversized frame before reading it.
"""

import socket
import time
from contextlib import suppress
from typing import NamedTuple, Self

from eth_account.messages import SignableMessage
from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey

from marketplace.home.keystore import Account
from marketplace.protocol import signed
from marketplace.protocol.errors import Unavailable
from trainer.base.errors import InputError

KEY, SIGNATURE, TAG, LENGTH = 32, 65, 16, 4
GREETING_SECONDS = 10


class Endpoint(NamedTuple):
    """Where a station listens."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read HOST:PORT, with an IPv6 host in brackets."""
        host, _, port = text.rpartition(":")
        if not (host and port.isdecimal() and len(port) < 6 and int(port) < 2**16):
            raise InputError(f"{text} is not a host and port; write it as 127.0.0.1:8650")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class SecureConnection:
    """Carries whole messages between two accounts. Any failure of the network or the peer raises Unavailable."""

    def __init__(self, sock: socket.socket, account: Account, peer: str, purpose: str, *, calling: bool) -> None:
        """Run the handshake with `peer`. It signs `purpose`, so it cannot be replayed in another market or task."""
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._calling, self._counts = sock, calling, {True: 0, False: 0}
        self.bytes = 0  # both ways
        secret, until = PrivateKey.generate(), time.monotonic() + GREETING_SECONDS
        mine, parties = bytes(secret.public_key), (account.address, peer) if calling else (peer, account.address)

        def text(*keys: bytes) -> SignableMessage:
            return signed.handshake_message(purpose, *parties, keys)

        if calling:
            self._write(mine + account.signer.sign_message(text(mine)).signature, until)
        greeting = self._read(KEY + SIGNATURE, until)
        theirs = greeting[:KEY]
        if signed.signer_of(text(mine, theirs) if calling else text(theirs), greeting[KEY:]) != peer:
            raise Unavailable(f"the other side is not {peer}, or serves another task; check its address and port")
        if not calling:
            self._write(mine + account.signer.sign_message(text(theirs, mine)).signature, until)
        try:
            self._box = Box(secret, PublicKey(theirs))
        except CryptoError:
            raise Unavailable(
                "the other side sent an invalid key; check that both sides run the same release"
            ) from None

    @classmethod
    def call(cls, endpoint: Endpoint, account: Account, peer: str, purpose: str) -> Self:
        """Connect to `endpoint`, and check that the account `peer` answers there."""
        try:
            sock = socket.create_connection(endpoint, GREETING_SECONDS)
        except (OSError, UnicodeError):
            raise Unavailable(f"nothing answers at {endpoint}; start `fedmarket higas station` there") from None
        try:
            return cls(sock, account, peer, purpose, calling=True)
        except Unavailable as error:
            sock.close()
            raise Unavailable(f"{error}, and that it serves this company and task") from None

    def send(self, content: bytes, seconds: float) -> None:
        """Encrypt and send one message within `seconds`."""
        sealed = self._box.encrypt(content, self._nonce(self._calling)).ciphertext
        self._write(len(sealed).to_bytes(LENGTH) + sealed, time.monotonic() + seconds)

    def receive(self, most: int, seconds: float) -> bytes:
        """Wait up to `seconds` for one message. One of more than `most` bytes is refused before it is read."""
        until = time.monotonic() + seconds
        if (size := int.from_bytes(self._read(LENGTH, until))) > most + TAG:
            raise Unavailable("the other side sent an oversized message; check that both sides run the same release")
        try:
            return self._box.decrypt(self._read(size, until), self._nonce(not self._calling))
        except CryptoError:
            raise Unavailable("a message was changed on its way; check the network") from None

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()

    def _nonce(self, from_caller: bool) -> bytes:
        self._counts[from_caller] += 1
        return (2 * self._counts[from_caller] + from_caller).to_bytes(Box.NONCE_SIZE)

    def _write(self, raw: bytes, until: float) -> None:
        try:
            self._socket.settimeout(max(until - time.monotonic(), 1e-3))
            self._socket.sendall(raw)
        except OSError:
            raise Unavailable("the other side stopped reading; check that it is running") from None
        self.bytes += len(raw)

    def _read(self, size: int, until: float) -> bytes:
        raw = bytearray()
        with suppress(OSError):
            while len(raw) < size and (left := until - time.monotonic()) > 0:
                self._socket.settimeout(left)
                if not (part := self._socket.recv(min(size - len(raw), 2**20))):
                    break
                raw += part
        if len(raw) < size:
            raise Unavailable("the other side went silent; check that it is running")
        self.bytes += size
        return bytes(raw)
