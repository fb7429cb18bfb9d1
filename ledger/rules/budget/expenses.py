"""Each thing that a tree has paid for, from its events. Only a correction needs this, so the state lacks it."""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from ledger.common.money import ZERO
from ledger.rules.budget import events as e
from ledger.rules.budget.call_ids import charge_name
from ledger.rules.budget.calls import Call, Charge, OwnTotal, Price
from ledger.rules.budget.commands import Correct, Spend

Key = str  # a call's id, or else the seq of a spend after a space, with which no id begins
COSTLY = e.SpendRecorded, e.TranscriptRead, e.CostCorrected


class Expense(NamedTuple):
    """A call, however many events have told of it, or a spend that names none."""

    seq: int  # of its latest unknown cost, or else of its first event
    run: str
    unit: str | None
    at: datetime
    call: str | None
    charged: Decimal | None = ZERO  # `None` where version 1 of the rules charged a whole reading at once
    net: Decimal = ZERO
    name: str | None = None  # across trees
    counted_by: str | None = None
    in_full: bool = False
    spend: Spend | None = None  # the latest, or the gateway's
    logged: Call | None = None  # as a transcript first showed it
    source: str | None = None  # that transcript
    price: Price | None = None
    is_known: bool = True  # as it was last recorded; someone may have resolved it since
    is_stated: bool = False  # by a spend or a correction, and not worked out from a price
    rules_version: int = 0

    @property
    def model(self) -> str | None:
        return (self.spend and self.spend.model) or (self.logged and self.logged.model) or None

    @property
    def provider(self) -> str | None:
        return self.spend.provider if self.spend else self.logged.provider if self.logged else None

    def charged_more(self, charge: Charge) -> "Expense":
        return self._replace(
            charged=None if self.charged is None else self.charged + charge.cost,
            net=self.net + charge.net,
            name=self.name or charge.call,
            counted_by=self.counted_by or charge.counted_by,
            in_full=self.in_full or charge.in_full,
        )


class Expenses:
    """Give it a tree's events in order. It needs only those that are `COSTLY`."""

    def __init__(self) -> None:
        self.by_key: dict[Key, Expense] = {}
        self.key_of_spend: dict[int, Key] = {}
        self.last_total: dict[str, int] = {}  # the seq of each session's latest stated total
        self.own_totals: dict[str, tuple[int, OwnTotal]] = {}  # each session's latest from a transcript, with its seq

    def take(self, record: e.Record[e.Event]) -> None:
        event = record.data
        if type(event) is e.SpendRecorded:
            self._spent(record, event)
        elif type(event) is e.TranscriptRead:
            self._read(record, event)
        elif type(event) is e.CostCorrected:
            self._corrected(event)

    def _spent(self, record: e.Record[e.Event], event: e.SpendRecorded) -> None:
        spend, charges, call = event.command, e.charges_of(record), event.call and event.call[0]
        key = self.key_of_spend[record.seq] = call or f" {record.seq}"
        expense = self.by_key.get(key) or _new(record, spend.unit, charges[0], call)
        was_relayed = expense.spend is not None and expense.in_full
        is_renamed = expense.price is not None and (spend.model, spend.provider) != (expense.model, expense.provider)
        for charge in charges:
            expense = expense.charged_more(charge)
        if spend.total_of:
            self.last_total[spend.total_of] = record.seq
        if event.cost is None:
            expense = expense._replace(seq=record.seq)
        if (was_relayed or is_renamed) and not event.in_full:  # a later word may add to the cost, but picks no price
            states = spend.cost is not None and (not was_relayed or any(charge.cost for charge in charges))
            self.by_key[key] = expense._replace(is_stated=expense.is_stated or states)
            return
        self.by_key[key] = expense._replace(
            spend=spend,
            price=event.inputs if isinstance(event.inputs, Price) else expense.price,
            is_known=event.cost is not None,
            is_stated=expense.is_stated or spend.cost is not None,
        )

    def _read(self, record: e.Record[e.Event], event: e.TranscriptRead) -> None:
        self.own_totals |= {name: (record.seq, total) for name, total in event.inputs.own_totals.items()}
        charges = {charge.call: charge for charge in e.charges_of(record)}
        for call in event.inputs.calls:
            charge = charges.get(charge_name(call.id, call.model, call.tokens.prompt))
            expense = self.by_key.get(call.id) or _new(record, event.command.unit, charge, call.id)
            expense = expense.charged_more(charge) if charge else expense._replace(charged=None)
            logged, price = expense.logged or call, expense.price or call.price
            self.by_key[call.id] = expense._replace(logged=logged, source=event.inputs.source, price=price)

    def _corrected(self, event: e.CostCorrected) -> None:
        for each in event.corrections:
            expense = self.by_key[each.key]
            self.by_key[each.key] = expense._replace(
                charged=each.cost,
                net=each.net,
                price=(event.inputs or {}).get(each.key, expense.price),
                is_known=each.is_known,
                is_stated=expense.is_stated or isinstance(event.command, Correct),
            )


def _new(record: e.Record[e.Event], unit: str | None, charge: Charge | None, call: str | None) -> Expense:
    at = (charge and charge.at) or record.when
    return Expense(record.seq, record.run, unit, at, call, rules_version=record.rules_version)
