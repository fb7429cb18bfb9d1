"""A request as a line of JSON, and the kind of answer that it gets."""

import json
from codecs import BOM_UTF8
from decimal import Decimal
from typing import Any, get_args

from ledger.common.errors import InvalidInput, RuntabError, TooLarge, did_you_mean
from ledger.engine.boundary import Backend, Caller, Query, Request
from ledger.rules.access.tokens import CreateToken, LabelUser, ListTokens, RenewToken, RevokeToken, TokenRequest
from ledger.rules.budget import commands as c
from ledger.rules.caps.commands import ASK_COMMANDS, CAP_COMMANDS, FREEZE_COMMANDS, ListCaps, ShowAllowances
from ledger.views.allowance import Allowances
from ledger.views.answers import Corrected, Counted, Decision, Receipt, Repriced, Spent, View
from ledger.views.caps import AskReceipt, CapList, CapReceipt, FreezeReceipt
from ledger.views.status import Status
from ledger.views.tokens import NewToken, Renewed, Revoked, TokenList

LONGEST_LINE = 1024 * 1024
MOST_KEYS = 64

AnyRequest = c.Command | Query
_OTHERS: tuple[type[Query], ...] = c.StatusQuery, c.Reprice, ListCaps, ShowAllowances, *get_args(TokenRequest)
OPS: dict[str, type[AnyRequest]] = {
    **c.COMMANDS,
    **CAP_COMMANDS,
    **ASK_COMMANDS,
    **FREEZE_COMMANDS,
    **{kind.op: kind for kind in _OTHERS},
}
ANSWERS: dict[str, type[View]] = {
    **dict.fromkeys(c.COMMANDS, Receipt),
    **dict.fromkeys(CAP_COMMANDS, CapReceipt),
    **dict.fromkeys((c.Spend.op, c.Read.op), Spent),
    **dict.fromkeys((c.Plan.op, c.Progress.op), Counted),
    c.Check.op: Decision,
    c.Correct.op: Corrected,
    c.Reprice.op: Repriced,
    c.StatusQuery.op: Status,
    ListCaps.op: CapList,
    **dict.fromkeys(ASK_COMMANDS, AskReceipt),
    **dict.fromkeys(FREEZE_COMMANDS, FreezeReceipt),
    ShowAllowances.op: Allowances,
    CreateToken.op: NewToken,
    RenewToken.op: Renewed,
    RevokeToken.op: Revoked,
    LabelUser.op: TokenList,
    ListTokens.op: TokenList,
}


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


_JSON = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_no_repeats)


def require_few_values(text: bytes, values: int, nested: int) -> None:
    """Before JSON is parsed: `[],` takes 3 bytes to send and 64 to keep. Those marks count inside strings too."""
    if len(text) > nested and (text.count(b",") > values or text.count(b"[") + text.count(b"{") > nested):
        raise TooLarge(f"the JSON has over {values:,} values, or over {nested:,} lists and objects")


def parse_line(line: bytes, run: str | None = None) -> AnyRequest:
    """`run` stands where the line names none."""
    if len(line) > LONGEST_LINE:
        raise TooLarge(f"a line is at most {LONGEST_LINE // 1024:,} KiB")
    require_few_values(line, 20_000, 10_000)
    try:
        fields = _JSON.decode(line.removeprefix(BOM_UTF8).decode())
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InvalidInput(f"the line is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidInput('a line is one JSON object, such as {"op": "status", "run": "r1"}')
    if len(fields) > MOST_KEYS:
        raise TooLarge(f"a line has at most {MOST_KEYS} keys")
    op = str(fields.pop("op", ""))
    if op not in OPS:
        raise InvalidInput(f"unknown op {op[:40]!r}" + (did_you_mean(op, OPS) or f"; one of {', '.join(OPS)}"))
    if run and issubclass(OPS[op], c.Command | c.StatusQuery):
        fields.setdefault("run", run)
    return c.parse(OPS[op], fields)


def line_for(request: AnyRequest) -> bytes:
    return json.dumps({"op": request.op, **request.model_dump(mode="json", exclude_defaults=True)}).encode()


def is_safe_to_repeat(request: AnyRequest) -> bool:
    """It has a key, or it is a check that uses nothing, or no command at all."""
    only_asks = isinstance(request, c.Check) and not (request.count or request.wants_hold)
    return not isinstance(request, c.Asked) or bool(request.key) or only_asks


def answer_request(backend: Backend, request: AnyRequest, who: Caller) -> View:
    """With no files: a command that names one is refused."""
    if not isinstance(request, c.Command):
        return backend.ask(request, who)
    (result,) = backend.submit([Request(request, who)])
    if isinstance(result, RuntabError):
        raise result
    return result


def answer_line(answer: View | RuntabError) -> bytes:
    if isinstance(answer, RuntabError):
        return json.dumps({"ok": False, "error": str(answer)}).encode()
    return answer.__pydantic_serializer__.to_json(answer, ensure_ascii=True)
