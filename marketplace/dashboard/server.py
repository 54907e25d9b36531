"""Serving the dashboard to this machine alone."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from flask import Flask, Response
from werkzeug.serving import make_server

from marketplace.client.market import Market
from marketplace.dashboard.monitor import Monitor
from marketplace.dashboard.pages import pages
from marketplace.home import keystore
from trainer.base.errors import InputError

HOST = "127.0.0.1"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@contextmanager
def serving(market: Market, port: int = 0) -> Iterator[str]:
    """Serve the dashboard for the length of the `with` block, and yield its URL. Port 0 picks a free port."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        listener = socket.create_server((HOST, port))
    except OSError:
        raise InputError(f"port {port} is taken or not allowed; pass another --port, or 0 for any") from None
    with listener, closing(Monitor(market)) as monitor:
        server = make_server(HOST, port, _application(monitor), threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}"
        finally:
            server.shutdown()


def _application(monitor: Monitor) -> Flask:
    application = Flask(str(__package__))
    application.config.update(
        MONITOR=monitor,
        NAMES=keystore.names(monitor.market.chain.folder),
        TRUSTED_HOSTS=[HOST, "localhost"],  # or a site could point its own name here, and read the pages
        MAX_CONTENT_LENGTH=4096,
    )
    application.register_blueprint(pages)

    @application.after_request
    def guard(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    return application
