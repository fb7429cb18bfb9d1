"""`/openapi.json`, made from the models that read the commands and write the answers."""

import json
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ledger.engine.requests import ANSWERS, LONGEST_LINE, OPS
from ledger.service.api import respond
from ledger.views.answers import View

_FAILURES = {
    400: "The command is invalid.",
    401: "The token is missing, unknown, expired or revoked.",
    403: "The token's role may not do this.",
    409: "The ledger refused the command. Nothing was recorded.",
    413: f"The body is over {LONGEST_LINE // 1024:,} KiB.",
    503: "The store failed. Send the command again under the same key.",
}
_REF = "#/components/schemas/{model}"


class Failure(View):
    """`ok` is false, and `error` says why."""

    ok: bool
    error: str


class _Schemas(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        # Money, and a seq or a time, have parsers of their own, and pydantic would say that they take anything.
        return {"type": ["string", "number"]} if schema["type"] == "function-plain" else super().generate_inner(schema)

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # The patterns only bar control characters, in a syntax that few other tools can read.
        return {key: value for key, value in super().str_schema(schema).items() if key != "pattern"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        return self.mode == "serialization" or super().field_is_required(field, total)


@cache
def document() -> dict[str, Any]:
    answers = list(dict.fromkeys(ANSWERS.values()))
    written: list[type[View]] = [*answers, Failure]
    _, found = models_json_schema(
        [*((kind, "validation") for kind in OPS.values()), *((kind, "serialization") for kind in written)],
        ref_template=_REF,
        schema_generator=_Schemas,
    )
    schemas = found["$defs"]
    for op, kind in OPS.items():
        schema = schemas[kind.__name__]
        schema["properties"] = {"op": {"type": "string", "const": op}, **schema.get("properties", {})}
        schema["required"] = ["op", *schema.get("required", [])]
        schema["description"] += f"\n\nThe answer is a `{ANSWERS[op].__name__}`."
    schemas["Command"] = {
        "oneOf": [_ref(kind.__name__) for kind in OPS.values()],
        "discriminator": {"propertyName": "op", "mapping": {op: _REF.format(model=OPS[op].__name__) for op in OPS}},
    }
    schemas["Answer"] = {"anyOf": [_ref(kind.__name__) for kind in answers]}
    return {
        "openapi": "3.1.0",
        "info": {"title": "runtab", "version": version("runtab"), "description": "A budget ledger for agent runs."},
        "security": [{"token": []}],
        "paths": _paths(),
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _paths() -> dict[str, Any]:
    failures = {str(status): _response(about, _ref("Failure")) for status, about in _FAILURES.items()}
    done = _response("Done. A blocked check gets this too: look at its `decision`.", _ref("Answer"))
    command = {
        "operationId": "command",
        "summary": "Run one command",
        "description": "The service opens no file that a command names, so `file`, `policy` and `transcript` "
        "work only through runtab's own client.",
        "requestBody": {"required": True, "content": {"application/json": {"schema": _ref("Command")}}},
        "responses": {"200": done, **failures},
    }
    health = {
        "operationId": "health",
        "summary": "See whether the service can reach its store, and write to it",
        "security": [],
        "responses": {
            "200": _response("It can.", {"type": "object", "properties": {"ok": {"const": True}}}),
            "503": _response("It cannot.", _ref("Failure")),
        },
    }
    metrics = {
        "operationId": "metrics",
        "summary": "Read the metrics",
        "responses": {
            "200": _response("In Prometheus's text format.", {"type": "string"}, "text/plain"),
            **{status: failures[status] for status in ("401", "403")},
            "503": _response("The store failed.", _ref("Failure")),
        },
    }
    trade = {
        "operationId": "ci_token",
        "summary": "Trade a CI job's identity token, sent as the bearer token, for a runner's token",
        "responses": {
            "200": _response("Its secret is in `token`.", _ref("NewToken")),
            "401": _response("The identity token is not valid, or has been used.", _ref("Failure")),
            "403": _response("No rule admits the job.", _ref("Failure")),
        },
    }
    return {
        "/v1/commands": {"post": command},
        "/v1/ci/token": {"post": trade},
        "/healthz": {"get": health},
        "/metrics": {"get": metrics},
    }


def _ref(name: str) -> dict[str, str]:
    return {"$ref": _REF.format(model=name)}


def _response(description: str, schema: dict[str, Any], kind: str = "application/json") -> dict[str, Any]:
    return {"description": description, "content": {kind: {"schema": schema}}}


def openapi(request: Request) -> Response:
    return respond(json.dumps(document()).encode())


ROUTES = [Route("/openapi.json", openapi)]
