"""A provider is one new package and one line. This adds one to a copy of the source, and then uses that copy."""

import json
import os
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import ledger as source
from tests.support.commands import write
from tests.support.mock_server import MockHandler, MockServer

PACKAGE = """
from ledger.providers.provider import Api, Provider


def _routes():
    from ledger.providers.toy.say import Say

    return {"POST /say": Say}


def _spends(answer):
    from ledger.providers.usage import count, observed, spend, split_prompt

    if "wrote" not in answer:
        return None
    tokens = split_prompt(count(answer, "read"), count(answer, "wrote"), 0)
    return {"": spend(observed(answer["model"], tokens, {}, ""))}


API = Api(
    name="toy",
    url="https://toy.example",
    url_variables=("TOY_URL",),
    routes=_routes,
    error=lambda status, message: {"oops": message},
    key_header="x-toy-key",
    key_variables=("TOY_PASS",),
)
PROVIDER = Provider(
    name="toyco",
    title="Toyco",
    models="teddy",
    spends=_spends,
    apis=(API,),
)
"""
SAY = """
from ledger.providers.call import ModelCall, model_in
from ledger.providers.meter import AnswerTally


class SayTally(AnswerTally):
    def take(self, event):
        self.response, self.is_whole, self.is_finished = dict(event), True, True

    def assuming(self, asked):
        return self.response


class Say(ModelCall):
    tally = SayTally

    def read(self):
        self.model, self.output_cap = model_in(self.fields), self.fields.number("most")

    def changes(self, output_tokens):
        return {"most": output_tokens}
"""
SETTINGS = """
prices: {teddy-1: {input: 10, output: 100}}
discounts: {toyco: 50}
gateway: {toy: {url: "%s"}}
"""
ANSWER = {"id": "said-1", "model": "teddy-1", "read": 1000, "wrote": 100}  # two cents, and one with the discount
AGENT = """
import os, urllib.error, urllib.request

def post(path):
    body, key = b'{"model": "teddy-1", "most": 100}', {"x-toy-key": os.environ["TOY_PASS"]}
    return urllib.request.urlopen(urllib.request.Request(os.environ["TOY_URL"] + path, body, key))

print(os.environ["TOY_PASS"], post("/say").status)
try:
    post("/sing")
except urllib.error.HTTPError as error:
    print(error.read().decode())
"""


class Toyco(MockHandler):
    def do_POST(self):
        self.body()
        self.server.seen.append((self.path, self.headers["x-toy-key"]))
        self.send_response(200)
        self.send_header("content-length", str(len(body := json.dumps(ANSWER).encode())))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def toyco():
    with MockServer(Toyco) as server:
        server.seen = []
        write(".runtab/settings.yaml", SETTINGS % server.url)
        yield server


@pytest.fixture
def python(tmp_path_factory):
    """Runs Python on a copy of runtab that has the toy provider."""
    copy = tmp_path_factory.mktemp("source")
    providers = shutil.copytree(Path(source.__file__).parent, copy / "ledger") / "providers"
    write(providers / "toy/__init__.py", PACKAGE)
    write(providers / "toy/say.py", SAY)
    registry = providers / "registry.py"
    registry.write_text(registry.read_text().replace("_PACKAGES = ", '_PACKAGES = "toy", '))

    def run(*words):
        env = os.environ | {"PYTHONPATH": str(copy), "TOY_PASS": "the-real-key"}
        done = subprocess.run([sys.executable, *words], env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_new_provider_is_metered_by_the_gateway_and_by_record(ledger, toyco, python):
    runtab = "-c", "from ledger.cli import main; main()"
    said, refused = python(*runtab, "exec", "r", "--gateway", "--", sys.executable, "-c", AGENT).splitlines()
    assert (said, toyco.seen) == ("runtab-gateway 200", [("/say", "the-real-key")])
    assert "does not know this route" in json.loads(refused)["oops"]
    python("-c", f"from ledger import Ledger; Ledger().start('s').record({ANSWER | {'id': 'said-2'}})")
    for name in "r", "s":
        cost = ledger.run(name).status().cost
        assert (cost.known, cost.at_least, cost.held) == (True, Decimal("0.01"), 0)


def test_reading_transcripts_and_the_hook_load_no_reader_of_requests():
    code = "import sys, ledger.cli.cost, ledger.runners.hook.session, ledger.pricing.rates; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "ledger.providers.registry" in loaded
    assert not loaded & {f"ledger.providers.{name}" for name in ("call", "fields", "meter", "routes", "bills")}
