"""One request to a model: the most that it can cost, and the same request with a lower output cap."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ledger.common.errors import InvalidInput
from ledger.common.money import ZERO
from ledger.providers.callers import caller_in
from ledger.providers.estimates import (
    CONTEXT_WINDOW,
    FRAMING,
    IMAGE,
    INNER_CALLS,
    UNLIMITED_RESULT,
    UNLIMITED_USES,
    UNSEEN_INPUT,
    beyond_its_bytes,
    is_measurable,
    output_limit,
)
from ledger.providers.fields import Fields, require_few_values
from ledger.providers.meter import AnswerTally, Meter, PriceOptions
from ledger.providers.prompt import Prompt
from ledger.providers.registry import APIS
from ledger.providers.server_tools import ServerTool
from ledger.providers.usage import Json, Options, count, name_of
from ledger.rules.budget.calls import ObservedCall, Price, Tokens

if TYPE_CHECKING:
    from ledger.pricing.prices import Prices

MOST_TURNS = 20
MOST_MESSAGES = 20_000  # that are worth a digest each
MOST_ANSWERS = 1000
_VERSION_HEADERS = [name for api in APIS.values() for name in api.version_headers]  # a relay may take any
_THINKING_STEPS = 8_192, 1_024  # few, since each change of the budget empties the prompt cache
# The fields that have no bearing on the prompt's count. Any other may have.
NOT_PROMPT = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "stream", "stream_options", "stop_sequences"),
    *("temperature", "top_p", "top_k", "service_tier", "inference_geo", "store", "include", "background"),
    *("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
)
_MILLION = 1_000_000
_ROUTER = re.compile(r"(?i)^openrouter/|(\b|_)(auto|router)(\b|_)")  # a name that stands for whichever model suits


class ModelTurn(NamedTuple):
    """One run of a model over the prompt. A fallback or a compaction is a further one in the same call."""

    model: str
    tier: str = ""
    cap: int | None = None  # if it is not the request's
    can_shorten: bool = True
    for_tool: ServerTool | None = None  # it runs at each use of that, as an advisor does
    at_worst: int | None = None  # the most that it can write, if `cap` is only a guess


class Host(NamedTuple):
    """Where a call goes, as far as that bears on what may be added to it."""

    provider: str
    window_of: Callable[[str], int | None]  # a model's context window there
    is_subscription: bool = False
    url: str = ""


class Counting(NamedTuple):
    """A request to the provider's free counting route."""

    path: str
    query: str
    body: bytes
    left_out: int = 0  # the most tokens that the call may be billed for beyond that count


class ModelCall(ABC):
    """Each API reads its request into these attributes, and says which fields carry the cap."""

    tally: ClassVar[type[AnswerTally]]
    meter_kind: ClassVar[type[Meter]] = Meter
    camel_case: ClassVar[bool] = False
    conversation: ClassVar[str] = ""  # the field that grows from call to call
    count_field: ClassVar[str] = "input_tokens"  # of the counting route's answer
    has_inner_calls: ClassVar[bool] = False  # after a server tool, the prompt is billed anew and the cap starts again

    model: str
    output_cap: int  # the highest of its limits, which one number lowers together; zero if the route takes none
    lacks_cap = False  # so it is held for the most that its model can write
    window: int | None = None  # if that is all that is known of how much its model can write
    needs_usage_option = False  # the host is known to give no usage without it
    agents = 1  # that work on it at once
    streams = False
    stream_filter: Callable[[bytes], bytes] | None = None  # takes out what only the gateway has asked for
    tier = ""
    default_tier = ""  # a dearer one that the account may be set to, where the request leaves it open
    answers = 1
    searches = 0
    one_hour_cache = False
    region: str | None = None
    us_only = False  # it may be, whatever the request says
    has_guess = False  # the request does not show all that the model will read or do
    may_search = False
    may_fall_back = False  # on another model
    may_be_trimmed = False  # by the provider, so that one call's count does not bound the next
    unseen_tokens = 0  # of `input_tokens`, for what the request only points to, and so may change

    def __init__(self, path: str, query: str, headers: Mapping[str, str], body: bytes) -> None:
        """`headers` has lower-case names. Raises `InvalidInput` for a request that cannot be metered."""
        self.path, self.query = path, query
        try:
            self._take(headers, body)
        except RecursionError:
            raise InvalidInput("the request is nested too deeply") from None

    def _take(self, headers: Mapping[str, str], body: bytes) -> None:
        require_few_values(body)
        self.fields = Fields(body, camel=self.camel_case)
        self.caller = caller_in(headers)
        self.input_tokens = len(body) + FRAMING
        self.further_turns: list[ModelTurn] = []
        self.server_tools: list[ServerTool] = []
        self.dear_kinds: set[str] = set()  # such as output_audio_tokens
        self.read()
        self._set_answer_cap(self.output_cap)
        self.has_guess |= bool(self.server_tools)
        self.beyond_bytes = self.input_tokens - len(body)
        self.shown_tokens = self.input_tokens - self.unseen_tokens - FRAMING
        self._versions = [headers.get(name) for name in _VERSION_HEADERS]
        self.has_guess |= bool(_ROUTER.search(self.model))
        self.changes(1)  # if a field that shortening sets is malformed, say so before money is held
        if len(self.further_turns) > MOST_TURNS:
            raise InvalidInput(f"the request names more than {MOST_TURNS} other models")

    @abstractmethod
    def read(self) -> None: ...

    def named_model(self) -> str:
        return model_in(self.fields)

    def as_billed(self, spend: Options) -> Options:
        """With what sets its price and no answer shows."""
        return spend

    def may_be_echoed(self, provider: str | None) -> bool:
        """Whether the answer may repeat the name of a deployment, and so hide which model ran."""
        return False

    def changes(self, output_tokens: int) -> dict[str, object]:
        """The fields to set, so that the answer has at most that many tokens and reports its usage."""
        return {}

    def going_to(self, host: Host) -> None:
        """Called once, before it is priced."""
        if not self.lacks_cap:
            return
        models = [turn.model for turn in self._turns() if turn.cap is None]
        if models and not all(map(output_limit, models)):
            self.window = host.window_of(self.model)
        caps = (output_limit(model) or host.window_of(model) or CONTEXT_WINDOW for model in models)
        self._set_answer_cap(max(caps, default=self.answer_cap))

    def take_cap(self, own: int | None) -> None:
        """For `read`, once it knows the model."""
        self.lacks_cap = own is None
        self.output_cap = (output_limit(self.model) or CONTEXT_WINDOW) if own is None else own

    def _set_answer_cap(self, cap: int) -> None:
        others = (turn.cap or 0 for turn in self.further_turns if turn.can_shorten)
        self.answer_cap = cap  # of its own model's answer
        self.output_cap = max([cap, *others, *(tool.whole_at for tool in self.server_tools)])

    def prompt(self, owner: str) -> Prompt | None:
        """Prompts of two owners never match. `None` if no other call's count can bound it."""
        if self.may_be_trimmed or len(messages := self.fields.items(self.conversation)) > MOST_MESSAGES:
            return None
        where = repr((owner, self.path, self.query, self._versions)).encode()
        return Prompt([where, *self.fields.without(self.conversation, *NOT_PROMPT)], messages)

    def counting(self) -> Counting | None:
        """`None` if the API has no such route."""
        return None

    def counted(self, answer: Json) -> int:
        """The prompt's tokens, in the counting route's answer."""
        return count(answer, self.count_field)

    def bound_input(self, tokens: int) -> None:
        """What the request shows is known to be at most that many tokens."""
        self.input_tokens = min(self.input_tokens, tokens + self.unseen_tokens + FRAMING)

    @property
    def lets_provider_choose(self) -> bool:
        return self.may_fall_back or bool(_ROUTER.search(self.model))

    def first_turn(self) -> ModelTurn:
        return ModelTurn(self.model, self.tier)

    def body_with(self, output_tokens: int) -> bytes:
        changes = self.changes(min(output_tokens, self.output_cap))
        return bytes(self.fields.changed(changes)) if changes else self.fields.text

    def meter(self) -> Meter:
        tiers = [(turn.model, turn.tier) for turn in self._turns()]
        asked = PriceOptions(tiers, self.region, self.one_hour_cache, self.may_search)
        return self.meter_kind(self.tally(self.answers), asked, self.caller)

    def hold_for(self, prices: Prices, output_tokens: int, *, at_worst: bool = False) -> Decimal | None:
        """The most that it can cost with that output cap. `None` if something that it asks for has no price."""
        uses = [(tool, tool.uses(output_tokens)) for tool in self.server_tools]
        results = sum(tool.result * times for tool, times in uses)
        searches = self.searches + sum(times for tool, times in uses if tool.searches)
        inner_calls = min(sum(times for _, times in uses), INNER_CALLS) if self.has_inner_calls else 0
        total, prompt = ZERO, self.input_tokens
        for turn in self._turns():
            cap = self.answer_cap if turn.cap is None else turn.cap
            output = min(cap, output_tokens) if turn.can_shorten else (at_worst and turn.at_worst) or cap
            if turn.for_tool:  # it reads the conversation as it may be by then
                times = turn.for_tool.uses(output_tokens)
                used = Tokens(times * prompt, times * output)
                prompt += times * output
            else:
                prompts = _prompts(prompt, results, output, inner_calls if turn.can_shorten else 0)
                used = Tokens(sum(prompts), len(prompts) * output * self.answers, web_searches=searches)
                prompt, results = prompts[-1] + output, 0
            if (price := self._dearest(prices, turn, used.input)) is None:
                return None
            total += price.of(used)
        return total * self.agents

    def is_bounded(self, prices: Prices) -> bool:
        """Whether its hold is the most that it can cost, with no guess in it and no rate missing."""
        turns = self._turns()
        rates = (_of_kind(prices, turn, kind) for turn in turns for kind in self.dear_kinds)
        has_guess = self.has_guess or any(prices.may_be_dearer(turn.model) for turn in turns)
        return not has_guess and all(turn.can_shorten for turn in turns) and None not in rates

    def most_for(self, prices: Prices, answered: ModelTurn, counted: Tokens, output_tokens: int) -> Decimal | None:
        """The most that one turn can have cost with that output. With no prompt counted, the request's size stands."""
        prompt = counted.prompt or self.input_tokens
        found = [self._dearest(prices, turn, prompt) for turn in (self.first_turn(), answered)]
        used = Tokens(prompt - counted.cache_read, output_tokens, counted.cache_read, web_searches=counted.web_searches)
        return max(price.of(used) for price in found if price) if all(found) else None

    def output_that_fits(self, prices: Prices, amount: Decimal) -> int:
        """The highest cap, up to its own, whose hold is within the amount. Zero if there is none."""

        def hold(output_tokens: int) -> Decimal:
            held = self.hold_for(prices, output_tokens)
            return Decimal("Infinity") if held is None else held

        if hold(self.output_cap) <= amount:
            return self.output_cap
        return bisect_right(range(1, self.output_cap), amount, key=hold)

    def unpriced(self, prices: Prices) -> str | None:
        """The name under `prices:` that the settings lack, if `hold_for` gives `None`."""
        lacking = (turn for turn in self._turns() if not self._dearest(prices, turn, self.input_tokens))
        return next((prices.name_for(turn.model, turn.tier) for turn in lacking), None)

    def allow_for_unseen_input(self) -> None:
        self.input_tokens += UNSEEN_INPUT
        self.unseen_tokens += UNSEEN_INPUT
        self.has_guess = True

    def allow_for_attachment(self, media_type: object, data: object, image: int = IMAGE) -> None:
        self.input_tokens += (tokens := beyond_its_bytes(media_type, data, image))
        self.unseen_tokens += 0 if isinstance(data, str) else tokens
        self.has_guess |= not is_measurable(media_type, data)

    def allow_for_audio(self, data: object) -> None:
        self.dear_kinds.add("input_audio_tokens")
        self.allow_for_attachment("audio", data)

    def allow_for_unlimited_tools(self, searches: int) -> None:
        """Server tools that no field of the request limits."""
        self.server_tools.append(ServerTool(UNLIMITED_RESULT, UNLIMITED_USES, can_limit=False))
        self.searches += searches

    def _turns(self) -> list[ModelTurn]:
        return [self.first_turn(), *self.further_turns]

    def _dearest(self, prices: Prices, turn: ModelTurn, prompt: int) -> Price | None:
        """Its `input` is the highest rate that a token of the prompt can meet, cached or not."""
        tiers = dict.fromkeys((turn.tier, "", self.default_tier))  # a provider may serve it at the standard tier
        found = [prices.dearest(turn.model, prompt, tier, us_only=self.us_only) for tier in tiers]
        if found[0] is None:
            return None
        price = Price._make(map(max, zip(*filter(None, found), strict=True)))
        written = price.cache_write_1h if self.one_hour_cache else ZERO
        return price._replace(
            input=max(price.input, price.cache_read, price.cache_write, written) + self._extra(prices, turn, "input"),
            output=price.output + self._extra(prices, turn, "output"),
        )

    def _extra(self, prices: Prices, turn: ModelTurn, side: str) -> Decimal:
        """What audio or pictures add to the rate for a million tokens. Without a rate, they settle as unknown."""
        found = (_of_kind(prices, turn, kind) for kind in self.dear_kinds if kind.startswith(side))
        return max((price.extra for price in found if price), default=ZERO)


def _prompts(first: int, results: int, output: int, inner_calls: int) -> list[int]:
    """Of each time that the model is billed. An inner call reads all that came before it."""
    if not inner_calls:
        return [first + results]
    grown = (first + results * call // inner_calls + output * call for call in range(inner_calls + 1))
    return [min(tokens, max(first, CONTEXT_WINDOW)) for tokens in grown]


def _of_kind(prices: Prices, turn: ModelTurn, kind: str) -> Price | None:
    tokens = Tokens(**{kind.partition("_")[0]: _MILLION})
    return prices.of(ObservedCall(turn.model, "", tokens, turn.tier, details={kind: _MILLION}))


def object_of(members: list[bytes]) -> bytes:
    return b"{%b}" % b",".join(members)


def model_in(fields: Fields) -> str:
    return checked_name(fields.get("model", str))


def checked_name(model: object) -> str:
    if name := name_of(model):
        return name
    raise InvalidInput("the request must name its model")


def with_thinking_under(cap: int, fields: Fields) -> dict[str, object]:
    """Anthropic's thinking budget must be below the cap."""
    thinking = fields.part("thinking")
    if (thinking.number("budget_tokens", least=0) or 0) < cap:
        return {}
    budget = next((step for step in _THINKING_STEPS if step < cap), cap - 1)
    return {"thinking": thinking.changed({"budget_tokens": budget})}
