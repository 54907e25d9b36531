"""A loopback proxy in front of a chain's node, which can lose a transaction or act as a hosted node does."""

import http.client
import json
import random
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Proxy:
    """Each party calls `url/NAME`. `answer` returns a status and a reply, or None to hang up without one."""

    def __init__(self, upstream):
        self.upstream = urlsplit(upstream).netloc
        self.intercept = lambda name, signed, deliver: False  # True if it has dealt with the transaction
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


class HostedNode(Proxy):
    """Caps log ranges, limits the rate, times out, loses replies, and balances over a server that lags."""

    LAG = 3  # blocks

    def __init__(self, upstream, rate=0.02):
        super().__init__(upstream)
        self.rate, self.log_range, self.faults = rate, 5, Counter()
        self._random = random.Random(0)

    def answer(self, name, request):
        batch = request if isinstance(request, list) else [request]
        sends = batch[0]["method"] == "eth_sendRawTransaction"
        if self._strikes("429", self.rate):
            return 429, {"error": "too many requests"}
        if self._strikes("time-out", self.rate):
            return 504, {"error": "gateway time-out"}
        if sends and self._strikes("lost transaction", 5 * self.rate):
            return None
        if sends:
            reply = super().answer(name, request)
            return None if self._strikes("lost receipt", 10 * self.rate) else reply
        if self._strikes("lost reply", self.rate):
            return None
        behind = self._strikes("lagging head", 5 * self.rate)
        head = max(int(self.ask("eth_blockNumber"), 16) - self.LAG, 0) if behind else None
        replies = [{"jsonrpc": "2.0", "id": call["id"]} | self._serve(call, head) for call in batch]
        return 200, replies if isinstance(request, list) else replies[0]

    def _strikes(self, fault, chance):
        struck = self._random.random() < chance
        self.faults[fault] += struck
        return struck

    def _serve(self, call, head):
        """As a server would that knows no block after `head`."""
        method, params = call["method"], call["params"]
        if method == "eth_getLogs":
            first, last = (int(params[0][end], 16) for end in ("fromBlock", "toBlock"))
            if last - first >= self.log_range:
                self.faults["log range"] += 1
                return {"error": {"code": -32005, "message": f"the block range is limited to {self.log_range}"}}
        if head is None:
            return self.forward(call)
        params = [hex(head) if param == "latest" else param for param in params]
        if method in ("eth_call", "eth_estimateGas") and int(params[1], 16) > head:
            return {"error": {"code": -32000, "message": "header not found"}}
        reply = self.forward(call | {"params": params})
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
