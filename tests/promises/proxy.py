"""A loopback proxy in front of a chain's node, which can lose a transaction or act as a hosted node does."""

import http.client
import json
import math
import random
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def error(code, message):
    return {"error": {"code": code, "message": message}}


# The HTTP status and the body with which real nodes refuse a range of logs as too wide.
TOO_WIDE = {
    "Alchemy": (
        400,
        error(-32600, "Under the Free tier plan, you can make eth_getLogs requests with up to a 10 block range."),
    ),
    "Infura, range": (200, error(-32602, "range 1000000 exceeds limit of 10000")),
    "Infura, results": (200, error(-32005, "query returned more than 10000 results")),
    "Infura, time": (200, error(-32005, "query timeout exceeded")),
    "Nethermind": (200, error(-32005, "Too many logs requested. Max logs per response is 20000.")),
    "QuickNode": (413, error(-32614, "eth_getLogs is limited to a 10,000 range")),
    "proxyd": (504, error(-32015, "gateway timeout")),
}
OVER_RATE_LIMIT = error(-32016, "over rate limit")  # proxyd; inside a batch it comes with HTTP 200
PRUNED = error(4444, "pruned history unavailable")  # geth


class Proxy:
    """Each party calls `url/NAME`. `answer` returns a status and a reply, or None to hang up without one."""

    def __init__(self, upstream):
        self.upstream = urlsplit(upstream).netloc
        self.intercept = lambda name, signed, deliver: False  # True if it has dealt with the transaction
        self.calls = Counter()  # by party; each call of a batch counts
        self._threads = threading.local()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        self._server.handle_error = lambda *_: None  # a killed party resets its connection
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, name, request):
        sends = isinstance(request, dict) and request["method"] == "eth_sendRawTransaction"
        if sends and self.intercept(name, request["params"][0], lambda: self.forward(request)):
            return None
        return 200, self.forward(request)

    def forward(self, request):
        if not hasattr(self._threads, "connection"):
            self._threads.connection = http.client.HTTPConnection(self.upstream)
        connection = self._threads.connection
        connection.request("POST", "/", json.dumps(request).encode(), {"Content-Type": "application/json"})
        return json.load(connection.getresponse())

    def ask(self, method, *params):
        return self.forward({"jsonrpc": "2.0", "id": 0, "method": method, "params": params})["result"]


class Provider(Proxy):
    """A node whose limits a test sets. It has no random faults."""

    log_range = math.inf  # blocks
    too_wide = "Alchemy"  # whose words refuse a wider range
    pruned_before, pruning = 0, "geth"  # or "silent", which answers as if those blocks had no logs
    empty_pages = 0  # so many of the next pages that have logs come back empty
    refuses_broadcasts = False

    def __init__(self, upstream):
        super().__init__(upstream)
        self.faults, self.log_queries = Counter(), []

    def answer(self, name, request):
        batch = request if isinstance(request, list) else [request]
        if batch[0]["method"] == "eth_sendRawTransaction":
            self.faults["refused broadcast"] += self.refuses_broadcasts
            return (
                (503, error(-32011, "no backends available"))
                if self.refuses_broadcasts
                else super().answer(name, request)
            )
        status, refusal = TOO_WIDE[self.too_wide]
        if status != 200 and any(map(self._is_too_wide, batch)):
            return status, refusal
        head = self.head()
        replies = [{"jsonrpc": "2.0", "id": call["id"]} | self.serve(call, head) for call in batch]
        return 200, replies if isinstance(request, list) else replies[0]

    def head(self):
        """The last block that the server of this request knows, or None if it is in sync."""
        return

    def serve(self, call, head):
        if call["method"] != "eth_getLogs":
            return self.forward(call)
        if self._is_too_wide(call):
            return TOO_WIDE[self.too_wide][1]
        self.log_queries.append(query := call["params"][0])
        if int(query["fromBlock"], 16) < self.pruned_before and self.pruning == "geth":
            return PRUNED
        logs = [log for log in self.forward(call)["result"] if int(log["blockNumber"], 16) >= self.pruned_before]
        if logs and self.empty_pages:
            self.empty_pages, logs = self.empty_pages - 1, []
            self.faults["empty page"] += 1
        return {"result": logs}

    def _is_too_wide(self, call):
        query = call["params"][0] if call["method"] == "eth_getLogs" else None
        wide = bool(query) and int(query["toBlock"], 16) - int(query["fromBlock"], 16) >= self.log_range
        self.faults["log range"] += wide
        return wide


class HostedNode(Provider):
    """Caps log ranges, limits the rate, times out, loses replies, and balances over a server that lags."""

    LAG = 3  # blocks
    FAULTS = ("429", "time-out", "lost transaction", "lost receipt", "lost reply", "lagging head", "log range")
    log_range = 10

    def __init__(self, upstream, rate=0.02):
        super().__init__(upstream)
        self.rate, self._random = rate, random.Random(0)

    def answer(self, name, request):
        batch = request if isinstance(request, list) else [request]
        sends = batch[0]["method"] == "eth_sendRawTransaction"
        if self._strikes("429", self.rate):
            return 429, OVER_RATE_LIMIT
        if self._strikes("time-out", self.rate):
            return TOO_WIDE["proxyd"]
        if self._strikes("lost transaction" if sends else "lost reply", (5 if sends else 1) * self.rate):
            return None
        reply = super().answer(name, request)
        return None if sends and self._strikes("lost receipt", 10 * self.rate) else reply

    def head(self):
        behind = self._strikes("lagging head", 5 * self.rate)
        return max(int(self.ask("eth_blockNumber"), 16) - self.LAG, 0) if behind else None

    def _strikes(self, fault, chance):
        struck = self._random.random() < chance
        self.faults[fault] += struck
        return struck

    def serve(self, call, head):
        """As a server would that knows no block after `head`."""
        method, params = call["method"], call["params"]
        if method.startswith(("evm_", "anvil_")):
            return error(-32601, f"the method {method} does not exist/is not available")
        if head is None:
            return super().serve(call, head)
        params = [hex(head) if param == "latest" else param for param in params]
        if method in ("eth_call", "eth_estimateGas", "eth_getStorageAt") and int(params[-1], 16) > head:
            return error(-32000, "header not found")
        reply = super().serve(call | {"params": params}, head)
        if method == "eth_getLogs" and "result" in reply:
            return {"result": [log for log in reply["result"] if int(log["blockNumber"], 16) <= head]}
        found = reply.get("result")
        number = isinstance(found, dict) and (found.get("blockNumber") or found.get("number"))
        return {"result": None} if number and int(number, 16) > head else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request, answer = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), None
        self.server.proxy.calls[self.path.strip("/")] += len(request) if isinstance(request, list) else 1
        with suppress(OSError, http.client.HTTPException):  # the node is down
            answer = self.server.proxy.answer(self.path.strip("/"), request)
        if answer is None:
            self.close_connection = True
            return
        body = json.dumps(answer[1]).encode()
        self.send_response(answer[0])
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
