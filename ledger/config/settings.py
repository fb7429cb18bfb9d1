"""The settings files and the policy file: what a project says about its budgets."""

import re
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, cast

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    create_model,
    model_validator,
)

from ledger.common.errors import Forbidden, InvalidInput, TooLarge
from ledger.common.models import Model, Name, Text, problems
from ledger.common.money import MOST, parse_money
from ledger.common.yaml_document import Problem, parse
from ledger.config.ci import CiSettings, RuleName
from ledger.config.oidc import OidcSettings
from ledger.config.prices import ModelPrice
from ledger.providers.hosts import checked_provider
from ledger.providers.provider import Api
from ledger.providers.registry import APIS
from ledger.rules.access.people import Group
from ledger.rules.budget.commands import Labels, LimitValues, WholePercent
from ledger.rules.budget.limits import FLOORS, FORMULA, BudgetSettings, Growth, Limit, Limits
from ledger.rules.policy.lint import lint
from ledger.rules.policy.rules import Policy
from ledger.system.environment import settings_files
from ledger.system.files import LARGEST_YAML, read_text, yaml_exists

BASELINE = Path(__file__).parents[1] / "rules" / "policy" / "baseline.yaml"
LARGEST_EXPANDED = 4 * LARGEST_YAML
_SERVICE_PATHS = r"v\d+|healthz|metrics|static|signin|signout|welcome|caps|runs?|spend|raises|books|allowance|freeze"


def _percent(value: object) -> Decimal:
    number = re.fullmatch(r"([+-]?\d{1,3}(?:\.\d{1,9})?) ?%?", str(value).strip())
    if not number or not -100 <= Decimal(number[1]) < 100:
        raise ValueError(
            f"expected a percentage from -100 to below 100, such as 15, or -10 for a surcharge; got {str(value)[:40]!r}"
        )
    return Decimal(number[1])


Percent = Annotated[Decimal, PlainValidator(_percent), PlainSerializer(lambda percent: f"{percent:f}")]


def _coefficient(value: object) -> Decimal:
    try:
        return parse_money(value)
    except ValueError:
        raise ValueError(f"expected a number from 0 to {MOST:,}, such as 1.5; got {str(value)[:40]!r}") from None


Coefficient = Annotated[Decimal, PlainValidator(_coefficient), PlainSerializer(lambda number: f"{number:f}")]


class GrowthSettings(Model):
    base: Coefficient | None = None
    per_task: Coefficient | None = None
    per_criterion: Coefficient | None = None


class FormulaSettings(Model):
    """A coefficient that is left out keeps its default."""

    cost: GrowthSettings | None = None
    minutes: GrowthSettings | None = None
    invocations: GrowthSettings | None = None

    def whole(self) -> dict[Limit, Growth]:
        given = {name: {key: n for key, n in growth if n is not None} for name, growth in self if growth}
        return {name: default._replace(**given.get(name, {})) for name, default in FORMULA.items()}


class HookSettings(Model):
    on_error: Literal["block", "allow"] = Field(
        default="block", description="What the hook does if it cannot check the budget: `block` or `allow`."
    )
    may_raise: bool = Field(default=False, description="Lets Claude Code run `runtab raise` and the like.")
    resident: bool = Field(default=True, description="Keeps runtab loaded between hooks.")
    notes: bool = Field(default=True, description="Tells the model where its budget stands.")


def _a_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):  # it may be the key itself, so it is not quoted
        raise ValueError("should be the name of a variable, such as OPENROUTER_API_KEY, with no $ and not the key")
    return name


class UpstreamSettings(Model):
    url: Text | None = Field(
        default=None, description="The only place where this provider's calls go. Default: the provider's own API."
    )
    key_env: Annotated[Name, AfterValidator(_a_variable)] | None = Field(
        default=None, description="The variable that has the real key. Default: the provider's usual one."
    )
    provider: Annotated[Name, AfterValidator(checked_provider)] | None = Field(
        default=None, description="Whose prices apply, such as `groq`, or `free`. Default: told from the URL."
    )

    @model_validator(mode="after")
    def _is_a_base_url(self) -> Self:
        if self.url and not re.fullmatch(r"https?://[^/?#\s@]+(/[^?#\s]*)?", self.url):
            raise ValueError("url should look like https://api.example.com, with no password or query")
        return self


def _an_api(name: str) -> str:
    if name not in APIS:
        raise ValueError(f"should be one of {', '.join(APIS)}; most hosts speak openai")
    return name


def _a_free_prefix(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError("an upstream's name is part of a URL, so use a-z, 0-9, - and _, starting with a letter")
    if name in APIS or re.fullmatch(_SERVICE_PATHS, name):
        raise ValueError(f"runtab itself serves /{name}; choose another name")
    return name


class NamedUpstreamSettings(UpstreamSettings):
    """It has no usual key, so that none goes to a host that it is not for."""

    api: Annotated[Name, AfterValidator(_an_api)]
    url: Text


if TYPE_CHECKING:
    _OneForEachApi = Model
else:
    _OneForEachApi = create_model(
        "_OneForEachApi",
        __base__=Model,
        **{name: (UpstreamSettings, Field(default_factory=UpstreamSettings.model_construct)) for name in APIS},
    )


class GatewaySettings(_OneForEachApi):
    """What is left out of a provider is the gateway's default for it."""

    upstreams: dict[Annotated[Name, AfterValidator(_a_free_prefix)], NamedUpstreamSettings] = Field(
        default={}, description="More hosts, by name. Each has `api` and `url`, and may have `key_env` and `provider`."
    )
    shorten: bool = Field(default=True, description="If false, a call that does not fit whole waits or is refused.")

    def of(self, api: Api) -> UpstreamSettings:
        return cast(UpstreamSettings, getattr(self, api.name))

    @property
    def key_variables(self) -> set[str]:
        return {each.key_env for each in (*map(self.of, APIS.values()), *self.upstreams.values()) if each.key_env}


class Settings(Model):
    budget: LimitValues = Field(
        default_factory=LimitValues.model_construct,
        description="The floor of each limit, such as `{cost: 25, steps: 500}`. 0 is uncapped.",
    )
    budget_max: LimitValues = Field(
        default_factory=LimitValues.model_construct,
        description="The most that plans and parts can raise each limit to.",
    )
    formula: FormulaSettings = Field(
        default_factory=FormulaSettings.model_construct,
        description="What a plan earns of `cost`, `minutes` and `invocations`: `base`, `per_task`, `per_criterion`.",
    )
    prices: dict[Name, ModelPrice] = Field(
        default={}, description="The rates of models that runtab does not know, or prices otherwise."
    )
    discounts: dict[Name, Percent] = Field(default={}, description="The percentage off, by provider or by model.")
    labels: Labels = Field(
        default={}, description="Labels for every new run. A `--label` of the same name overrides one."
    )
    plan: Text | None = Field(
        default=None, description="A plan for new runs to follow: a path from the project's root, or `agent`."
    )
    quota: WholePercent | None = Field(
        default=None, description="New runs stop once the subscription's weekly window is this full, in percent."
    )
    notify: tuple[Text, ...] = Field(default=(), description="The receivers of the service's alerts.")
    public_url: Text | None = Field(
        default=None, description="The address at which people reach the service, for links."
    )
    oidc: OidcSettings | None = Field(default=None, description="Lets people [sign in](sign-in.md) to the service.")
    ci: dict[RuleName, CiSettings] = Field(
        default={}, description="Rules by which CI jobs get a token from the service, each under its name."
    )
    gateway: GatewaySettings = Field(default_factory=GatewaySettings.model_construct)
    hook: HookSettings = Field(default_factory=HookSettings.model_construct)

    def budget_settings(self, most_cost: Decimal | None = None) -> BudgetSettings:
        """`most_cost` stands unless `budget_max` has a cost."""
        floors, most = (
            FLOORS.replacing(self.budget.limit_values()),
            Limits(most_cost).replacing(self.budget_max.limit_values()),
        )
        return BudgetSettings(
            floors=floors, most=most, formula=self.formula.whole(), chosen=tuple(self.budget_max.limit_values())
        )


def load_settings(project: Path, *, only: str | None = None) -> Settings:
    """With `only`, a mistake inside any other section does no harm."""
    merged: dict[str, Any] = {}
    for path in settings_files(project):
        if yaml_exists(path):
            for section, values in read_settings(path, only).model_dump(exclude_unset=True, exclude_none=True).items():
                if section == "formula":  # each coefficient is a setting of its own, whereas a price is one whole
                    values = {name: merged.get(section, {}).get(name, {}) | given for name, given in values.items()}
                if section == "gateway" and "upstreams" in values:
                    values["upstreams"] = merged.get(section, {}).get("upstreams", {}) | values["upstreams"]
                merged[section] = merged.get(section, {}) | values if isinstance(values, dict) else values
    return Settings.model_validate(merged)


def read_settings(path: Path, only: str | None = None) -> Settings:
    document = parse(read_text(path, LARGEST_YAML))
    data, found = {} if document.data is None else document.data, document.problems
    if isinstance(data, dict):  # a heading with everything under it commented out says nothing
        data = {
            key: values
            for key, values in data.items()
            if key not in Settings.model_fields or (values is not None and only in (None, key))
        }
    try:
        settings = Settings.model_validate(data)
    except ValidationError as error:
        sections = LimitValues, GrowthSettings, ModelPrice, HookSettings, GatewaySettings, NamedUpstreamSettings
        described = problems(error, Settings, *sections, OidcSettings, Group, CiSettings)
        found = found + [Problem(document.line(place), text) for place, text in described]
    if found:
        raise InvalidInput(located(path, found))
    return settings


class PolicyFile(NamedTuple):
    name: str
    text: str


def read_policy_file(path: Path) -> PolicyFile:
    return PolicyFile(str(path), read_text(path, LARGEST_YAML))


def project_policy_file(project: Path) -> PolicyFile:
    path = project / "policy.yaml"
    return read_policy_file(path) if yaml_exists(path) else PolicyFile(str(BASELINE), "")


def lint_policy(file: PolicyFile) -> tuple[Policy, list[Problem]]:
    return lint(BASELINE.read_text("utf-8"), _text_within_limits(file))


def _text_within_limits(file: PolicyFile) -> str:
    """A client may send any text, and a policy is stored with its aliases expanded."""
    if len(file.text.encode()) > LARGEST_YAML:
        raise TooLarge(f"{file.name} is larger than the limit of {LARGEST_YAML // 1024} KiB")
    if "&" in file.text and _characters(parse(file.text).data) > LARGEST_EXPANDED:
        raise TooLarge(f"{file.name} is larger than the limit of {LARGEST_EXPANDED // 1024} KiB with aliases expanded")
    return file.text


def _characters(data: object) -> int:
    if isinstance(data, dict):
        data = [*data, *data.values()]
    return sum(map(_characters, data)) if isinstance(data, list) else len(str(data))


def load_policy(file: PolicyFile) -> Policy:
    policy, found = lint_policy(file)
    if found:
        raise InvalidInput(located(file.name, found))
    return policy


def with_rules_added(policy: PolicyFile, added: PolicyFile) -> Policy:
    """For a runner under the service, which may add rules but change none."""
    base = load_policy(policy)
    whole, found = lint(BASELINE.read_text("utf-8"), policy.text, _text_within_limits(added))
    if found:
        raise InvalidInput(located(added.name, found))
    if changed := [rule.rule_id for rule in base.rules if rule not in whole.rules]:
        raise Forbidden(f"a runner's policy may only add rules with new ids, and {added.name} changes {changed[0]}")
    return whole


def located(path: Path | str, found: list[Problem]) -> str:
    return "\n".join(f"{path}:{line}: {message}" for line, message in found)
