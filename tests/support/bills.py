"""Bills in each format, from (day of March 2026, name, amount) lines."""

import json
from datetime import UTC, datetime

from tests.support.commands import write


def midnight(day):
    return datetime(2026, 3, day, tzinfo=UTC)


def console(*lines, name="bill.csv", workspace="Default"):
    """A name in lower case is a fee."""
    rows = []
    for day, what, amount in lines:
        model, kind = ("--", what) if what.islower() else (what, "token")
        rows.append(f"2026-03-{day:02},{model},{workspace},{amount},{kind}")
    return write(name, "\n".join(["usage_date_utc,model,workspace,cost_usd,cost_type", *rows, ""]))


def cost_report(days, *lines, name="report.json", has_more=False):
    data = [
        {
            "starting_at": f"{midnight(day):%FT%TZ}",
            "ending_at": f"{midnight(day + 1):%FT%TZ}",
            "results": [
                {"amount": cents, "currency": "USD", "model": model, "cost_type": model and "tokens"}
                for on, model, cents in lines
                if on == day
            ],
        }
        for day in days
    ]
    return write(name, json.dumps({"data": data, "has_more": has_more, "next_page": None}))


def openai_json(days, *lines, name="costs.json"):
    data = [
        {
            "start_time": int(midnight(day).timestamp()),
            "end_time": int(midnight(day + 1).timestamp()),
            "results": [
                {"amount": {"value": value, "currency": "usd"}, "line_item": item}
                for on, item, value in lines
                if on == day
            ],
        }
        for day in days
    ]
    return write(name, json.dumps({"object": "page", "data": data, "has_more": False}))


def openai_csv(days, *lines, name="costs.csv"):
    rows = ["start_time,end_time,start_time_iso,amount_value,amount_currency,line_item"]
    for day in days:
        times = f"{midnight(day).timestamp():.0f},{midnight(day + 1).timestamp():.0f},{midnight(day).isoformat()}"
        rows += [f'{times},{value},usd,"{item}"' for on, item, value in lines if on == day] or [f"{times},,,"]
    return write(name, "\n".join(rows))
