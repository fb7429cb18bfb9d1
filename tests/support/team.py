"""A server with a token for each role, spoken to in plain HTTP."""

import json
from functools import cached_property
from http.client import HTTPConnection
from itertools import count
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
import pytest

from tests.support.commands import runtab

_numbers = count(1)


def fresh(name):
    return f"{name}-{next(_numbers)}"


class Reply(NamedTuple):
    status: int
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def rows(self):
        return msgspec.msgpack.decode(self.body)


class Bearer:
    def __init__(self, service, name, secret):
        self.service, self.name, self.secret = service, name, secret

    def http(self, method, path, body=None, **query):
        connection = HTTPConnection("127.0.0.1", self.service.port, timeout=120)
        headers = {"Authorization": f"Bearer {self.secret}"} if self.secret else {}
        connection.request(method, f"{path}?{urlencode(query)}", body, headers)
        response = connection.getresponse()
        reply = Reply(response.status, response.read())
        connection.close()
        return reply

    def send(self, op, **fields):
        return self.http("POST", "/v1/commands", json.dumps({"op": op, **fields}))

    def submit(self, op, files=(), **fields):
        """As runtab's own client sends it. `files` are a plan's counts, a policy's text and transcripts."""
        each = {"command": {"op": op, **fields}, "files": list(files), "host": "laptop"}
        reply = self.http("POST", "/v2/submit", json.dumps([each]))
        if reply.status != 200:
            return reply
        return Reply(reply.json[0]["status"], json.dumps(reply.json[0]["answer"]).encode())

    def do(self, op, **fields):
        reply = self.send(op, **fields)
        assert reply.status == 200, reply
        return reply.json

    def cli(self, line, *more, status=0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RUNTAB_TOKEN", self.secret)
            return runtab(line, *more, "--store", self.service.url, status=status)

    def make(self, role, name=None, **options):
        made = self.do("token_create", name=name or fresh(role), role=role, **options)
        return Bearer(self.service, made["name"], made["token"])

    def start(self, **options):
        self.do("start", run=(run := fresh("run")), **options)
        return run

    def events(self, run):
        return [json.loads(row[3]) for row in self.http("GET", "/v2/log/stream", name=f"tree:{run}").rows]


class Team:
    """`run` is the runner's, and the agent's tree. `theirs` is another runner's, `rival`."""

    def __init__(self, admin, **runner_options):
        self.admin, self.approver, self.auditor = admin, admin.make("approver"), admin.make("auditor")
        self.runner, self.rival = admin.make("runner", **runner_options), admin.make("runner")
        self.run, self.theirs = self.runner.start(), self.rival.start()
        self.agent = self.runner.make("agent", run=self.run)

    @cached_property
    def member(self):
        return self.admin.make("member")


def admin_of(service):
    return Bearer(service, "boss", service.token("boss", "admin"))
