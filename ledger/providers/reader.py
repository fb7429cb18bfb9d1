"""Tell which API a response came from, and give its spends an id and a time."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec

from ledger.common.errors import InvalidInput
from ledger.providers.models import may_name_a_deployment
from ledger.providers.registry import PROVIDERS
from ledger.providers.stated import as_stated
from ledger.providers.usage import Json, Options, Unreadable, name_of, snake_case
from ledger.rules.budget.call_ids import step_of

*_FIRST, _LAST = (provider.title for provider in PROVIDERS)
_NOT_A_RESPONSE = f"give a response of the {', '.join(_FIRST)} or {_LAST} SDK, or its JSON"


def spends_of(response: object, provider: str | None = None) -> list[Options]:
    """The options of a spend for each call that the response was billed for, its own first. There is always one."""
    body = snake_case(_json_of(response))
    try:
        calls = _calls(body)
    except Unreadable:
        calls = {"": {"unknown_cost": True, "model": name_of(_field(body, "model"))}}
    call_id, at = name_of(_field(body, "id")), _time(body)
    common = {"at": at, "provider": provider}
    spends = [options | common | {"call_id": call_id and step_of(call_id, step)} for step, options in calls.items()]
    if may_name_a_deployment(call_id, provider):
        spends[0]["deployment"] = True
    spends = as_stated(spends, body.get("usage"), provider)
    return [{name: value for name, value in options.items() if value is not None} for options in spends]


def _json_of(response: object) -> Json:
    if isinstance(response, str | bytes | bytearray):
        text = response.encode(errors="replace") if isinstance(response, str) else response
        try:
            response = msgspec.json.decode(text.removeprefix(BOM_UTF8))
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{_NOT_A_RESPONSE}: {error}") from None
    elif dump := getattr(response, "model_dump", None):
        response = dump(exclude_unset=True, warnings=False)
    if not isinstance(response, Mapping) or not all(isinstance(name, str) for name in response):
        raise InvalidInput(f"{_NOT_A_RESPONSE}, not a {type(response).__name__}")
    # Some events of a stream have the response inside them.
    inner = response.get("response") or response.get("message")
    return inner if isinstance(inner, Mapping) and "usage" not in response else response


def _calls(body: Json) -> dict[str, Options]:
    for provider in PROVIDERS:
        if found := provider.spends(body):
            return found
    raise Unreadable("usage")


def _field(body: Json, name: str) -> object:
    """Under any provider's word for it, since an answer with no usage does not show whose it is."""
    words = name, *(provider.answer_fields.get(name, name) for provider in PROVIDERS)
    return next(filter(None, map(body.get, words)), None)


def _time(body: Json) -> datetime | None:
    """With no likely time, a call is dated when it is recorded."""
    at = _field(body, "created") or ""
    try:
        moment = datetime.fromtimestamp(at, UTC) if isinstance(at, int | float) else datetime.fromisoformat(str(at))
    except (ValueError, OverflowError, OSError):
        return None
    return moment if moment.tzinfo and 2000 <= moment.year <= datetime.now(UTC).year else None
