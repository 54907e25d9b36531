import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from marketplace.devnet import Devnet, Kubo, tools

# One thread a process, set before torch loads and inherited by the daemons that tests start.
os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# Resolved now, since tests change the working folder.
REAL_DATA = Path(os.environ["TEST_DATA"]).resolve() if os.environ.get("TEST_DATA") else None


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test sees the developer's own settings, passwords or accounts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FEDMARKET_") and name != "FEDMARKET_CACHE"]:
            patch.delenv(name)
        patch.setenv("FEDMARKET_HOME", str(tmp_path_factory.mktemp("home")))
        yield


def running_devnet(tmp_path_factory, chain):
    devnet = Devnet(tmp_path_factory.mktemp(chain))
    devnet.up(chain)
    yield devnet
    devnet.down()


@pytest.fixture(scope="session")
def anvil(tmp_path_factory):
    """A Devnet that is up, shared by the whole run: leave its servers running."""
    yield from running_devnet(tmp_path_factory, "anvil")


@pytest.fixture(scope="session")
def ganache(tmp_path_factory):
    """A Devnet that is up, shared by the whole run: leave its servers running."""
    yield from running_devnet(tmp_path_factory, "ganache")


@pytest.fixture(scope="session")
def kubo(tmp_path_factory):
    """An IPFS node with no chain; its API is at `.url`."""
    node = Kubo(tmp_path_factory.mktemp("kubo"))
    node.start()
    yield node
    node.stop()


@pytest.fixture
def dead_port():
    """A loopback port that the test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def http_server():
    """Starts loopback servers. Given `answer(method, path, JSON body) -> (status, JSON or bytes)`, it returns a URL."""
    servers = []

    def serve(answer):
        def handle(request):
            sent = request.rfile.read(int(request.headers.get("Content-Length", 0)))
            status, body = answer(request.command, request.path, json.loads(sent or "null"))
            request.send_response(status)
            request.send_header("Content-Type", "application/json")
            request.end_headers()
            request.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        methods = {"do_GET": handle, "do_POST": handle, "do_DELETE": handle, "log_message": lambda *_: None}
        servers.append(HTTPServer(("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), methods)))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def mnist():
    """The folder of MNIST's four IDX files."""
    return tools.mnist()


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets that the variable TEST_DATA names. Without it, the test is skipped."""
    if REAL_DATA is None:
        pytest.skip("needs real data sets; set TEST_DATA to their folder, laid out as docs/benchmarks.md says")
    if not REAL_DATA.is_dir():
        pytest.fail(f"TEST_DATA names {REAL_DATA}, which is not a folder")
    return REAL_DATA
