"""The process: its socket, TLS, log and signals."""

import asyncio
import errno
import logging
import re
import resource
import signal
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ledger.common.errors import InvalidInput, RuntabError
from ledger.gateway.waiting import Timing
from ledger.service.gateway import DRAIN_SECONDS

LONGEST_HEAD = 64 * 1024
SHUTDOWN_SECONDS = 20
LAST_READ_SECONDS = 5  # for a client that has stopped reading, once the server is stopping
IDLE_SECONDS = 75  # longer than a proxy's usual 60, so that the proxy closes first

logger = logging.getLogger("runtab.service")


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise InvalidInput(f"--host {host!r} is not an address, or a name that this machine can look up") from None
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        why = {
            errno.EADDRINUSE: "the port is in use; stop what has it, or choose another with --port",
            errno.EADDRNOTAVAIL: "this machine does not have that address; check --host",
            errno.EACCES: "a port below 1024 needs privileges; choose another with --port",
        }.get(error.errno or 0, error.strerror)
        raise RuntabError(f"cannot listen on {host}, port {port}: {why}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body waits 40 ms behind its headers
    return listener


def url_of(listener: socket.socket, host: str, secure: bool) -> str:
    host = socket.gethostname() if listener.getsockname()[0] in ("0.0.0.0", "::") else host
    return f"http{'s' * secure}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    def no_passphrase() -> str:  # OpenSSL would ask on the terminal, and hang where there is none
        raise InvalidInput(f"the key in {key or certificate} has a passphrase; `openssl pkey` makes a copy without")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, no_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise InvalidInput(f"the key in {key or certificate} does not belong to {certificate}") from None
        if error.reason:
            raise InvalidInput(f"cannot use {certificate}: {error.reason.lower().replace('_', ' ')}") from None
        wanted = f"{key} its private key" if key else "its private key too, unless --tls-key names that"
        raise InvalidInput(f"{certificate} must hold a certificate, and {wanted}, both in PEM form") from None
    return context


class _Redacting(logging.Formatter):
    """No line is written with a token in it, but an error's message may quote whatever a client sent."""

    def format(self, record: logging.LogRecord) -> str:
        return re.sub(r"rt_[\w-]+\.[\w-]+", "rt_…", super().format(record))


def log_to_stderr() -> None:
    """Only runtab's lines and uvicorn's warnings: other libraries log URLs, which may hold secrets."""
    formatter = _Redacting("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    for name, level in ("runtab", logging.INFO), ("uvicorn", logging.WARNING):
        logging.getLogger(name).addHandler(handler)
        logging.getLogger(name).setLevel(level)


@cache
def most_files() -> int:
    """Raises this process's limit as far as it may, since each agent keeps a connection open."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class BoundedHeads(HttpToolsProtocol):
    """uvicorn's quicker HTTP parser, with the limit on a request's head that only its slower one has.

    It counts the bytes since the last of a head or body, so the limit is on a chunked body's trailers too.
    """

    _unfinished = 0

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > LONGEST_HEAD and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        self._unfinished = 0
        super().on_headers_complete()
        if self.cycle and len(self.connections) > most_files() // 2:  # those kept open must not lock others out
            self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        self._unfinished = 0
        super().on_body(body)


class BoundedWaits(BoundedHeads):
    """It hangs up on a client that stops reading. uvicorn only closes, which waits for ever for the client to read."""

    patience = Timing().reader
    _hanging_up: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(1)  # so that writing is paused whenever anything waits to be sent

    def pause_writing(self) -> None:
        super().pause_writing()
        self._hang_up_in(self.patience)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._hang_up_in(None)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._hang_up_in(None)

    def shutdown(self) -> None:
        super().shutdown()
        self.patience = LAST_READ_SECONDS
        if self._hanging_up:
            self._hang_up_in(self.patience)

    def _hang_up_in(self, seconds: float | None) -> None:
        if self._hanging_up:
            self._hanging_up.cancel()
        self._hanging_up = None if seconds is None else self.loop.call_later(seconds, self.transport.abort)


def run(
    app: Starlette,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    proxies: Sequence[str],
    announce: Callable[[], None],
) -> None:
    """Until SIGTERM or SIGINT, and then until the requests in progress are answered."""
    config = uvicorn.Config(
        app,
        http=BoundedWaits,
        ws="none",
        proxy_headers=bool(proxies),
        forwarded_allow_ips=list(proxies),
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS if app.state.gateway.upstreams else SHUTDOWN_SECONDS,
    )
    config.load()
    config.ssl = tls
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has stopped, which by default would end the process before it tidies up.
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, server.handle_exit)
    most_files()
    announce()
    server.run([listener])
    logger.info("Stopped")
