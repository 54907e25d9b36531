"""The one module that talks to IPFS.

A file is named by the SHA-256 digest inside its dag-pb CID, which fits one word on chain.
"""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

import ipfshttpclient
from ipfshttpclient import exceptions

from marketplace.protocol.addresses import proxies
from marketplace.protocol.errors import Unavailable
from trainer.base.errors import InputError

CID_PREFIX = "f01701220"  # base 16, version 1, dag-pb, SHA-256, 32 bytes
LAYOUT = {"cid-version": 1, "raw-leaves": False, "hash": "sha2-256", "chunker": "size-1048000", "cid-base": "base16"}
FIND_TIME = 10  # seconds to find a file
LEAST_SPEED = 200_000  # bytes a second below which a download is given up
TIMEOUT = 600

warnings.filterwarnings("ignore", message=".*'strict' parameter.*")  # ipfshttpclient under urllib3 2


class Missing(Unavailable):
    """The node is up but could not fetch the file."""


def cid(file: bytes) -> str:
    """The CID, as text, of the file with this 32-byte name."""
    return CID_PREFIX + file.hex()


class Storage:
    """A client of one Kubo node's API. Threads may share it."""

    def __init__(self, api: str) -> None:
        """`api` is a multiaddr, or an http(s) URL that may hold a user and a password."""
        self._threads = threading.local()
        self._address, self._login, self.name = api, None, api
        self._base = "api/v0"
        try:
            if not api.startswith("/"):
                url = urlsplit(api)
                port = url.port or {"http": 80, "https": 443}[url.scheme]
                host = url.hostname or ""
                self._address = f"/{'ip6' if ':' in host else 'dns'}/{host}/tcp/{port}/{url.scheme}"
                self._base = f"{url.path.rstrip('/').removesuffix('/api/v0')}/api/v0".lstrip("/")
                self._login = (unquote(url.username), unquote(url.password or "")) if url.username else None
                self.name = f"{url.scheme}://{host}:{port}"
            self._threads.client = self._connect()
        except (ValueError, KeyError, exceptions.AddressError):
            raise InputError(
                "the IPFS API is neither a URL nor a multiaddr; "
                "give --ipfs as http://127.0.0.1:5001 or /ip4/127.0.0.1/tcp/5001"
            ) from None

    def version(self) -> str:
        """The node's version of Kubo."""
        return str(self._request("/version")["Version"])

    def peers(self) -> int:
        """How many peers the node is connected to."""
        try:
            return len(self._request("/swarm/peers")["Peers"] or ())
        except Missing:  # it runs offline
            return 0

    def put(self, content: bytes, pin: str) -> bytes:
        """Store a file, pin it under the name `pin`, and return its 32-byte name.

        `release` unpins by that name. Storing the same bytes again replaces their pin's name.
        """
        with self._client(Unavailable) as client:
            added = client.add(io.BytesIO(content), opts={**LAYOUT, "pin-name": pin}, raw_leaves=False, cid_version=1)
        return bytes.fromhex(added["Hash"].removeprefix(CID_PREFIX))

    def get(self, file: bytes, limit: int) -> bytes:
        """Download a file of at most `limit` bytes.

        It is not pinned, as a hostile file could link to any amount of data.
        """
        try:
            stat = self._request("/files/stat", f"/ipfs/{cid(file)}", timeout=f"{FIND_TIME}s")
            if stat["Type"] != "file" or stat["Size"] > limit:
                raise InputError(f"it is not a file of at most {limit:,} bytes")
            patience = f"{FIND_TIME + stat['Size'] // LEAST_SPEED}s"
            content = self._request("/cat", cid(file), decoder="none", length=stat["Size"], timeout=patience)
        except Missing:
            content = None
        if content is None or len(content) != stat["Size"]:  # a lost block cuts the reply short with no error
            raise Missing(f"IPFS cannot find {cid(file)}; check that its node is up and connected to {self.name}")
        return content

    def holds(self, file: bytes) -> bool:
        """Whether this node has the file pinned."""
        try:
            return bool(self._request("/pin/ls", cid(file), type="recursive")["Keys"])
        except Missing:
            return False

    def pin_remotely(self, file: bytes, service: str, pin: str) -> None:
        """Pin a file at a pinning service that is set up on this node, and wait until the service has it."""
        reply = self._request("/pin/remote/add", cid(file), service=service, name=pin, background=False)
        if reply["Status"] != "pinned":
            raise Unavailable(f"the pinning service {service} has not stored the file; check its account")

    def release(self, pin: str) -> None:
        """Unpin the files that were pinned under exactly this name."""
        for pinned, found in (self._request("/pin/ls", type="recursive", name=pin).get("Keys") or {}).items():
            if found["Name"] == pin:  # Kubo also lists each name that merely contains it
                self._request("/pin/rm", pinned)

    def release_remotely(self, service: str, pin: str) -> None:
        """Unpin the files of this name at a pinning service."""
        self._request("/pin/remote/rm", decoder="none", service=service, name=pin, force=True)

    def _request(self, path: str, *arguments: str, decoder: str = "json", **options: Any) -> Any:
        with self._client() as client:
            reply = client._client.request(path, arguments, decoder=decoder, opts=options)
        return reply[0] if decoder == "json" else reply

    def _connect(self) -> Any:
        # `ipfshttpclient.connect` would refuse every current Kubo for its version number.
        client = ipfshttpclient.Client(
            self._address, self._base, session=True, timeout=TIMEOUT, auth=self._login, chunk_size=2**20
        )
        client._client._request_proxies = proxies(urlsplit(client._client._base_url).hostname or "")
        return client

    @contextmanager
    def _client(self, refusal: type[Unavailable] = Missing) -> Iterator[Any]:
        if not hasattr(self._threads, "client"):
            self._threads.client = self._connect()
        try:
            yield self._threads.client
        except exceptions.ErrorResponse as error:
            raise refusal(f"IPFS at {self.name} said: {str(error)[:200]}") from None
        except exceptions.StatusError as error:
            status = error.original.response.status_code
            raise Unavailable(
                f"{self.name} answered HTTP {status}; give --ipfs as a node's API, with its user and password if any"
            ) from None
        except (exceptions.Error, OSError):
            raise Unavailable(
                f"IPFS does not answer at {self.name}; start it (`fedmarket devnet up` does) or check --ipfs"
            ) from None
