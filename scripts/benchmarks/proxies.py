"""The servers of the gateway's benchmark, each a process on loopback that knows only the mock and dummy keys."""

import ctypes
import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from decimal import Decimal
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from scripts.benchmarks.measure import Command
from scripts.benchmarks.streams import MODEL

CHECKOUT = Path(__file__).parents[2]
DUMMY_KEY = "sk-dummy-0123456789abcdef0123456789"
PROVIDERS = "anthropic", "openai", "gemini"


@dataclass
class Server:
    pid: int
    url: str
    key: str = DUMMY_KEY
    store: str = ""
    calls: int = 0

    def cpu_seconds(self) -> float:
        """User and system time of all its threads. /proc would round it to 10 ms."""
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        return time.clock_gettime(clock.value)

    def connect(self) -> closing[HTTPConnection]:
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=120)
        connection.connect()
        return closing(connection)

    def call(self, connection: HTTPConnection, body: bytes) -> tuple[float, bytes]:
        """The seconds until the first byte of the answer's body, and all of it."""
        headers = {"x-api-key": self.key, "anthropic-version": "2023-06-01", "content-type": "application/json"}
        self.calls += 1
        start = time.perf_counter()
        connection.request("POST", urlsplit(self.url).path + "/v1/messages", body, headers)
        answer = connection.getresponse()
        first = answer.read(1)
        return time.perf_counter() - start, first + answer.read()


def mock(stack: ExitStack) -> Server:
    port = _free_port()
    return _start(stack, port, "python", "-c", f"from scripts.benchmarks.streams import serve; serve({port})")


def pass_through(stack: ExitStack, upstream: str, *, reads: bool) -> Server:
    port = _free_port()
    code = f"from scripts.benchmarks.pass_through import serve; serve({port}, {upstream!r}, {reads})"
    return _start(stack, port, "python", "-c", code)


def litellm(stack: ExitStack, upstream: str) -> Server:
    """With no database, so it enforces no budget and writes nothing."""
    model = {"model": f"anthropic/{MODEL}", "api_base": upstream, "api_key": DUMMY_KEY}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "general_settings": {"master_key": DUMMY_KEY},
    }
    Path("litellm.yaml").write_text(json.dumps(config))
    port = _free_port()
    options = "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"
    downloads = "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"
    offline = {f"LITELLM_LOCAL_{what}": "True" for what in downloads}
    return _start(stack, port, os.environ["LITELLM"], *options, LITELLM_MODE="PRODUCTION", **offline)


def service(stack: ExitStack, upstream: str) -> Server:
    store, port = _ledger("service.db"), _free_port()
    Path(".runtab").mkdir(exist_ok=True)
    upstreams = {provider: {"url": upstream, "key_env": "DUMMY_KEY"} for provider in PROVIDERS}
    Path(".runtab/settings.yaml").write_text(json.dumps({"gateway": upstreams}))
    token = _ask(store, "token", "create", "agent", "--role", "agent", "--run", "r")["token"]
    server = _start(stack, port, "runtab", "serve", "--port", str(port), "--store", store, DUMMY_KEY=DUMMY_KEY)
    return Server(server.pid, server.url + "/anthropic", token, store)


def spent(server: Server) -> Decimal:
    return Decimal(_ask(server.store, "status", "r")["used"]["cost"])


def _ledger(store: str) -> str:
    _ask(store, "start", "r", "--cost", "1000", "--minutes", "1000")
    return store


def _ask(store: str, *arguments: str) -> dict:
    command = Command("runtab", *arguments, "--store", store, "--json")
    command()
    return json.loads(command.output)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _start(stack: ExitStack, port: int, *argv: str, **env: str) -> Server:
    env |= {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], "PYTHONPATH": str(CHECKOUT)}
    log = Path(f"{port}.log")
    with log.open("w") as output:
        process = stack.enter_context(subprocess.Popen(argv, env=env, stdout=output, stderr=output))
    stack.callback(process.terminate)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return Server(process.pid, f"http://127.0.0.1:{port}")
        time.sleep(0.1)
    raise RuntimeError(f"{argv[0]} did not start:\n{log.read_text()}")
