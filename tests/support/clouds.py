"""Bedrock, Mantle, Vertex, Foundry and Azure on one loopback port. It checks each signature, token and key itself."""

import hashlib
import hmac
import json
import re
import struct
from base64 import b64decode, b64encode, urlsafe_b64decode
from dataclasses import replace
from decimal import Decimal
from functools import cache
from urllib.parse import parse_qs, quote, unquote
from zlib import crc32

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support import provider_answers as answers
from tests.support.commands import write
from tests.support.providers import ROUTES, Exchange, Providers, Twist, _event, _Handler

AWS = {
    "AWS_ACCESS_KEY_ID": "AKIDDUMMYDUMMYDUMMY0",
    "AWS_SECRET_ACCESS_KEY": "dummy-aws-secret-41c7",
    "AWS_SESSION_TOKEN": "dummy-aws-session-90be",
    "AWS_REGION": "us-east-1",
}
KEY = "dummy-cloud-key-6d20"
EVENT_STREAM = "application/vnd.amazon.eventstream"


@cache
def _private_key():
    return rsa.generate_private_key(65537, 2048)


def frame(payload, **headers):
    named = {f":{name.replace('_', '-')}".encode(): value.encode() for name, value in headers.items()}
    text = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in named.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(text) + len(body), len(text))
    whole = lengths + struct.pack(">I", crc32(lengths)) + text + body
    return whole + struct.pack(">I", crc32(whole))


def framed(event):
    if event["type"] == "error":
        return frame({"message": "slow down"}, message_type="exception", exception_type="throttlingException")
    payload = {"bytes": b64encode(json.dumps(event).encode()).decode(), "p": "abcdef"}
    return frame(payload, event_type="chunk", content_type="application/json", message_type="event")


class Clouds(Providers):
    """Each cloud is under `url/NAME`. `refused` has the requests whose credentials were wrong."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _CloudHandler
        self.refused, self.tokens, self.token_seconds = [], [], 3600
        self.models = {}  # behind a deployment's name or an ARN
        self.is_data_zone = True  # of every deployment on Azure

    def google(self, location="us-east5"):
        """The variables of a service account whose tokens come from this server."""
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        account = {"type": "service_account", "project_id": "ours", "client_email": "dummy@ours.invalid"}
        account |= {"private_key": _private_key().private_bytes(*form).decode(), "token_uri": f"{self.url}/token"}
        file = write("../home/google.json", json.dumps(account))
        return {
            "GOOGLE_APPLICATION_CREDENTIALS": str(file.resolve()),
            "GOOGLE_CLOUD_PROJECT": "ours",
            "GOOGLE_CLOUD_LOCATION": location,
        }

    def token_for(self, body):
        signed, _, signature = parse_qs(body.decode())["assertion"][0].rpartition(".")
        signature = urlsafe_b64decode(signature + "==")
        _private_key().public_key().verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        self.tokens.append(f"dummy-google-token-{len(self.tokens)}")
        return {"access_token": self.tokens[-1], "expires_in": self.token_seconds}

    def lets_in(self, cloud, exchange):
        given = exchange.headers.get_all("authorization") or [""]
        if cloud in ("bedrock", "mantle"):
            service = "bedrock" if cloud == "bedrock" else "bedrock-mantle"
            return given == [f"Bearer {KEY}"] or (len(given) == 1 and _is_signed(exchange, service))
        if cloud == "vertex" and "/projects/" in exchange.path:
            return given in ([f"Bearer {token}"] for token in self.tokens)
        name = {"vertex": "x-goog-api-key", "foundry": "x-api-key", "azure": "api-key"}[cloud]
        return exchange.headers.get_all(name) == [KEY] or given == [f"Bearer {KEY}"]

    def answer_for(self, cloud, exchange):
        """As the maker would answer, at the cloud's price. `None` for a route that it does not bill."""
        path, request = exchange.path.partition("?")[0], exchange.json
        api = answers.messages if re.search(r"/invoke|:(streamR|r)awPredict", path) else None
        api = api or next((api for end, api in ROUTES.items() if path.endswith(end)), None)
        if not api or "count-tokens" in path:
            return None
        in_path = re.search(r"/(?:model|deployments)/([^/]+)/|/models/([^/:]+):", path)
        asked = unquote(in_path[1] or in_path[2]) if in_path else request["model"]
        name = self.models.get(asked, asked).rpartition("/")[2]
        model = re.sub(r"^(\w+\.)?(anthropic|openai)\.|-v1(:0)?$", "", name).replace("@", "-")
        request |= {"model": model} | ({"stream": True} if path.endswith("-stream") else {})
        plain = replace(exchange, body=json.dumps(request).encode())
        twist, whole, events = self.answer(api, plain)
        is_global = {"vertex": not re.search(r"locations/(?!global)", path) or model.startswith("gemini-2")}
        is_global |= dict.fromkeys(("foundry", "azure"), not self.is_data_zone)
        plain.cost *= 1 if is_global.get(cloud, name.startswith("global.")) else Decimal("1.1")
        return twist, whole, events


def _is_signed(exchange, service):
    """Signature Version 4, from its specification."""
    headers = exchange.headers
    scope = f"{(headers['x-amz-date'] or '')[:8]}/{AWS['AWS_REGION']}/{service}/aws4_request"
    form = rf"AWS4-HMAC-SHA256 Credential={AWS['AWS_ACCESS_KEY_ID']}/{scope}, SignedHeaders=(\S+), Signature=(\w+)"
    found = re.fullmatch(form, headers["authorization"] or "")
    if not found or headers.get_all("x-amz-security-token") != [AWS["AWS_SESSION_TOKEN"]]:
        return False
    if not {"host", *(name.lower() for name in headers if name.lower().startswith("x-amz-"))} <= {*found[1].split(";")}:
        return False
    path, _, query = exchange.path.partition("?")
    signed = "".join(f"{name}:{','.join(headers.get_all(name))}\n" for name in found[1].split(";"))
    query, body = "&".join(sorted(query.split("&"))), hashlib.sha256(exchange.body).hexdigest()
    canonical = "\n".join((exchange.method, quote(path), query, signed, found[1], body))
    text = "\n".join(("AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()))
    key = f"AWS4{AWS['AWS_SECRET_ACCESS_KEY']}".encode()
    for step in (*scope.split("/"), text):
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex() == found[2]


class _CloudHandler(_Handler):
    def do_POST(self):
        server, exchange = self.server, Exchange(self.command, self.path, self.headers, self.body())
        if (cloud := self.path.split("/")[1]) == "token":
            return self._json(Twist(), server.token_for(exchange.body))
        server.requests.append(exchange)
        if not server.lets_in(cloud, exchange):
            server.refused.append(exchange)
            return self._json(Twist(403), {"message": f"not signed: {self.headers['x-amz-security-token']}"})
        if not (answered := exchange.body and server.answer_for(cloud, exchange)):
            if cloud == "bedrock":
                exchange = replace(exchange, body=b64decode(exchange.json["input"]["invokeModel"]["body"]))
            tokens = sum(server.prompt(exchange))
            return self._json(Twist(), dict.fromkeys(("input_tokens", "inputTokens", "totalTokens"), tokens))
        twist, whole, events = answered
        if not events:
            exchange.answer = json.dumps(whole).encode()
            return self._json(twist, whole)
        parts = [framed(data) if cloud == "bedrock" else _event(name, data) for name, data in events]
        exchange.answer = b"".join(parts)
        return self._send(twist, {"content-type": EVENT_STREAM if cloud == "bedrock" else "text/event-stream"}, parts)

    do_GET = do_POST

    def _json(self, twist, body):
        self._send(twist, {"content-type": "application/json"}, [json.dumps(body).encode()])
