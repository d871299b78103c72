"""The status page and the health check, on loopback."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import jinja2

from monai_psl import __version__
from monai_psl.errors import PslError
from monai_psl.node.ledger import State
from monai_psl.node.service import Node

MAX_ROWS = 100

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_RETRY_PATH = re.compile(r"/retry/([0-9a-f]{16})")
_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'"
)


def _clock(unix_time: float) -> str:
    moment = datetime.fromtimestamp(unix_time)
    return moment.strftime("%H:%M:%S" if moment.date() == datetime.now().date() else "%Y-%m-%d %H:%M")


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 0):.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("monai_psl.node", "page"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters.update(clock=_clock, duration=_duration)


def health(node: Node) -> dict[str, Any]:
    """The node is failing if it cannot do its own part, and degraded if a series or peer needs care."""
    faults, failed = node.faults(), node.pipeline.newest(State.FAILED, 1)
    problems = [f"{name}: {each.outage.cause}" for name, each in node.senders.items() if each.outage.cause]
    if node.receiver.fault:  # no fault of the node's any more, perhaps: only the next image will tell
        problems.append(f"The last image was refused: {node.receiver.fault}")
    if failed and failed[0].has_files:
        problems.append("A series has failed, and is still in the spool")
    return {
        "status": "failing" if faults else "degraded" if problems else "ok",
        "problems": faults + problems,
        "series": node.pipeline.counts(),
        "free_bytes": node.spool.free_bytes(),
        "version": __version__,
    }


def page(node: Node) -> str:
    return _TEMPLATES.get_template("status.html").render(
        node=node,
        health=health(node),
        rows={state: node.pipeline.newest(state, MAX_ROWS) for state in State},
        now=time.time(),
    )


class _Server(ThreadingHTTPServer):
    node: Node

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that leaves early is nothing for the log."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not self._is_local():
            self.send_error(HTTPStatus.FORBIDDEN, "Open this page as 127.0.0.1 or localhost")
        elif path == "/":
            self._answer(HTTPStatus.OK, "text/html", page(self.server.node))
        elif path == "/health":
            report = health(self.server.node)
            status = HTTPStatus.SERVICE_UNAVAILABLE if report["status"] == "failing" else HTTPStatus.OK
            self._answer(status, "application/json", json.dumps(report))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        if not self._is_local():
            self.send_error(HTTPStatus.FORBIDDEN, "Only the status page may ask for that")
        elif match := _RETRY_PATH.fullmatch(self.path):
            self.server.node.retry(match[1])
            self.send_response(HTTPStatus.SEE_OTHER)
            self.send_header("Location", "/")
            self.end_headers()
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _is_local(self) -> bool:
        """Loopback alone would not keep out another site's page that is open in the same browser."""
        host = self.headers.get("Host", "localhost")
        return bool(_LOOPBACK_HOST.fullmatch(host)) and self.headers.get("Origin") in (None, f"http://{host}")

    def _answer(self, status: HTTPStatus, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Monitoring would fill the log."""


@contextmanager
def status_server(node: Node) -> Iterator[int]:
    """Serve until the block ends. Gives the port."""
    try:
        server = _Server(("127.0.0.1", node.config.http_port or 0), _Handler)
    except OSError as error:
        raise PslError(
            f"cannot serve the status page on port {node.config.http_port}: {error.strerror}"
        ) from error
    server.node = node
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
