"""A run tree driven by `decide` and `evolve` alone: past commands, then one more, and the events that it gives."""

from decimal import Decimal

from ledger.common.models import validate
from ledger.config.settings import BASELINE, Settings
from ledger.rules.budget.calls import Call, Price, Tokens
from ledger.rules.budget.commands import COMMANDS
from ledger.rules.budget.decide import decide
from ledger.rules.budget.events import Reading, StartInputs
from ledger.rules.budget.evolve import evolve
from ledger.rules.policy.lint import lint
from ledger.views.answers import answer
from ledger.views.status import status
from tests.support.clock import Clock

A_DOLLAR_A_TOKEN = Price(input=Decimal(1_000_000))


def policy_of(text=""):
    policy, problems = lint(BASELINE.read_text(), text)
    assert not problems
    return policy


def call(call_id, tokens, price=A_DOLLAR_A_TOKEN, session="s", model="m"):
    return Call(call_id, session, model, Tokens(input=tokens), price)


class Story:
    """Each command is a method, for the run `r` unless another is named, and returns its events."""

    def __init__(self, settings=None, policy="", **options):
        self.tree, self.clock = None, Clock()
        self.wait = self.clock.wait
        terms = Settings.model_validate(settings or {}).budget_settings()
        self.start(inputs=StartInputs(settings=terms, policy=policy_of(policy)), **options)

    def __getattr__(self, op):
        return lambda run="r", inputs=None, **options: self._do(op.rstrip("_"), inputs, run=run, **options)

    def _do(self, op, inputs, **options):
        events = decide(self.tree, validate(COMMANDS[op], options), self.clock.now, inputs)
        for event in events:
            self.tree = evolve(self.tree, event, self.clock.now)
        return events

    def ask(self, stage="work", **options):
        """A check's answer."""
        seq = self.tree.seq + 1
        return answer(self.check(stage=stage, **options)[0], seq)

    def reads(self, *calls, path="/t.jsonl", gaps=(), totals=None, **options):
        reading = Reading(host="here", path=path, calls=calls, gaps=gaps, totals=totals or {})
        return self.read(inputs=reading, transcript=path, **options)[0]

    def finish_the_work(self, **options):
        self.plan(tasks=1, **options)
        self.progress(done=1, **options)
        return self

    @property
    def status(self):
        return status(self.tree, "r", self.clock.now)

    @property
    def parts(self):
        return [(part.repo, part.spec) for part in self.status.parts]
