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
# Every choice that a node's `Import` settings would otherwise make, so that the same bytes get the same CID anywhere.
LAYOUT = {"cid-version": 1, "raw-leaves": False, "hash": "sha2-256", "chunker": "size-1048000", "cid-base": "base16"}
LAYOUT |= {"max-file-links": 174, "trickle": False}
FIND_TIME = 10  # seconds to find a file
LEAST_SPEED = 200_000  # bytes a second below which a download is given up
ANSWER_TIME = 10  # seconds after which a node that was asked something simple counts as hung
WORK_TIME = 60  # the same, for work on its own disk
REMOTE_TIME = 600  # the same, for work at a pinning service
DIAL_TIME = 5  # seconds to connect to a peer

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
        return str(self._request("/version", wait=ANSWER_TIME)["Version"])

    def peers(self) -> dict[str, str]:
        """The peers that the node is connected to: each one's id, with the multiaddr of the connection."""
        try:
            found = self._request("/swarm/peers", wait=ANSWER_TIME)["Peers"] or ()
        except Missing:  # it runs offline
            return {}
        return {peer["Peer"]: peer["Addr"] for peer in found}

    def dial(self, peer: str, address: str) -> bool:
        """Have the node connect to a peer, at this multiaddr or any other that it knows. Returns whether it did."""
        try:
            self._request("/swarm/connect", f"{address}/p2p/{peer}", seek=DIAL_TIME)
        except Missing:
            return False
        return True

    def put(self, content: bytes, pin: str) -> bytes:
        """Store a file, pin it under the name `pin`, and return its 32-byte name.

        `release` unpins by that name. Storing the same bytes again replaces their pin's name.
        """
        with self._client(Unavailable) as client:
            options, wait = {**LAYOUT, "pin-name": pin}, WORK_TIME + len(content) // LEAST_SPEED
            added = client.add(io.BytesIO(content), opts=options, raw_leaves=False, cid_version=1, timeout=wait)
        return bytes.fromhex(added["Hash"].removeprefix(CID_PREFIX))

    def get(self, file: bytes, limit: int) -> bytes:
        """Download a file of at most `limit` bytes.

        It is not pinned, as a hostile file could link to any amount of data.
        """
        try:
            stat = self._request("/files/stat", f"/ipfs/{cid(file)}", seek=FIND_TIME)
            if stat["Type"] != "file" or stat["Size"] > limit:
                raise InputError(f"it is not a file of at most {limit:,} bytes")
            patience = FIND_TIME + stat["Size"] // LEAST_SPEED
            content = self._request("/cat", cid(file), decoder="none", length=stat["Size"], seek=patience)
        except Missing:
            content = None
        if content is None or len(content) != stat["Size"]:  # a lost block cuts the reply short with no error
            raise Missing(f"IPFS cannot find {cid(file)}; check that its node is up and connected to {self.name}")
        return content

    def keep(self, file: bytes, limit: int, pin: str) -> None:
        """Download another node's file of at most `limit` bytes, and pin it by its own CID under the name `pin`.

        Storing its bytes again would not do, since its author's node may have laid them out in other blocks. Nothing
        is fetched beyond what reading it takes, and a file whose blocks far outweigh its content is refused.
        """
        size = len(self.get(file, limit))
        wait = WORK_TIME + size // LEAST_SPEED
        blocks = self._request("/dag/stat", cid(file), wait=wait, offline=True, progress=False)
        if blocks["TotalSize"] > 2 * size + 1024:
            raise InputError(f"the blocks of {cid(file)} hold far more than its content")
        self._request("/pin/add", cid(file), wait=wait, offline=True, name=pin)

    def holds(self, file: bytes) -> bool:
        """Whether this node has the file pinned."""
        try:
            return bool(self._request("/pin/ls", cid(file), type="recursive")["Keys"])
        except Missing:
            return False

    def pin_remotely(self, file: bytes, service: str, pin: str) -> None:
        """Pin a file at a pinning service that is set up on this node, and wait until the service has it."""
        reply = self._request(
            "/pin/remote/add", cid(file), wait=REMOTE_TIME, service=service, name=pin, background=False
        )
        if reply["Status"] != "pinned":
            raise Unavailable(f"the pinning service {service} has not stored the file; check its account")

    def release(self, pin: str) -> None:
        """Unpin the files that were pinned under exactly this name."""
        for pinned, found in (self._request("/pin/ls", type="recursive", name=pin).get("Keys") or {}).items():
            if found["Name"] == pin:  # Kubo also lists each name that merely contains it
                self._request("/pin/rm", pinned)

    def release_remotely(self, service: str, pin: str) -> None:
        """Unpin the files of this name at a pinning service."""
        self._request("/pin/remote/rm", decoder="none", wait=REMOTE_TIME, service=service, name=pin, force=True)

    def _request(
        self, path: str, *arguments: str, decoder: str = "json", wait: int = WORK_TIME, seek: int = 0, **options: Any
    ) -> Any:
        """Call the API, and wait `wait` seconds for it. With `seek`, the node itself gives up after that many."""
        if seek:
            options["timeout"], wait = f"{seek}s", seek + ANSWER_TIME
        with self._client() as client:
            reply = client._client.request(path, arguments, decoder=decoder, opts=options, timeout=wait)
        return reply[0] if decoder == "json" else reply

    def _connect(self) -> Any:
        # `ipfshttpclient.connect` would refuse every current Kubo for its version number.
        client = ipfshttpclient.Client(
            self._address, self._base, session=True, timeout=WORK_TIME, auth=self._login, chunk_size=2**20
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
        except exceptions.TimeoutError:
            raise Unavailable(f"IPFS does not answer at {self.name} in time; restart it if it hangs") from None
        except (exceptions.Error, OSError):
            raise Unavailable(
                f"IPFS does not answer at {self.name}; start it (`fedmarket devnet up` does) or check --ipfs"
            ) from None
