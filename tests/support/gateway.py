"""The gateway of a real `runtab serve`, with a mock as every upstream, and plain calls to it."""

import json
import os
from contextlib import contextmanager
from typing import NamedTuple
from uuid import uuid4

from tests.support.commands import write
from tests.support.service import Served

KEYS = {"anthropic": "dummy-anthropic-7f3a", "openai": "dummy-openai-91bc", "gemini": "dummy-gemini-55de"}
KEY_HEADERS = {"anthropic": "x-api-key", "openai": "authorization", "gemini": "x-goog-api-key"}


class Call(NamedTuple):
    path: str
    body: dict | bytes | None

    @property
    def provider(self):
        return self.path.split("/")[1]


def messages(prompt="hello", cap=4000, stream=False, model="claude-opus-5-6", **more):
    body = {"model": model, "max_tokens": cap, "stream": stream, "messages": [{"role": "user", "content": prompt}]}
    return Call("/anthropic/v1/messages", body | more)


def chat(prompt="hello", cap=4000, stream=False, model="gpt-5", **more):
    body = {"model": model, "stream": stream, "messages": [{"role": "user", "content": prompt}]}
    return Call("/openai/v1/chat/completions", body | ({"max_completion_tokens": cap} if cap else {}) | more)


def responses(prompt="hello", cap=4000, stream=False, model="gpt-5", **more):
    body = {"model": model, "stream": stream, "input": prompt}
    return Call("/openai/v1/responses", body | ({"max_output_tokens": cap} if cap else {}) | more)


def gemini(prompt="hello", cap=4000, stream=False, model="gemini-2.5-flash", **more):
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    body = {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}
    body |= {"generationConfig": {"maxOutputTokens": cap}} if cap else {}
    return Call(f"/gemini/v1beta/models/{model}:{method}", body | more)


def embeddings(prompt="hello", model="text-embedding-3-small"):
    return Call("/openai/v1/embeddings", {"model": model, "input": prompt})


class Gateway(Served):
    def key_for(self, run, **options):
        return self.token(f"agent-{uuid4().hex[:8]}", "agent", run=run, **options)

    def call(self, key, call, headers=()):
        name = KEY_HEADERS[call.provider]
        own = {name: f"Bearer {key}" if name == "authorization" else key, "content-type": "application/json"}
        return self.request(call.path, body=call.body, headers=own | dict(headers))

    def call_until_refused(self, key, call, headers=()):
        for _ in range(500):
            if (answer := self.call(key, call, headers)).status != 200:
                return answer
        raise AssertionError("it was never refused")


@contextmanager
def gateway_before(providers, store, *, shorten=True, urls=(), **settings):
    upstreams = {name: {"url": providers.url, "key_env": f"MOCK_{name.upper()}"} for name in KEYS}
    for name, url in dict(urls).items():
        upstreams[name]["url"] = url
    write(".runtab/settings.yaml", json.dumps({"gateway": upstreams | {"shorten": shorten}, **settings}))
    gateway = Gateway(store, env=os.environ | {f"MOCK_{name.upper()}": key for name, key in KEYS.items()})
    try:
        yield gateway
    finally:
        providers.resume_all()
        gateway.stop()
