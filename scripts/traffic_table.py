"""Rewrites the table of recorded traffic in the gateway's reference, and prints why any cost is not known."""

import os
import re
import tempfile
from collections import Counter, defaultdict
from contextlib import chdir
from importlib.metadata import version
from unittest.mock import patch

from tests.support.needs import ROOT, SHARED
from tests.support.traffic import Replayed, replay

PAGE = ROOT / "docs/reference/gateway.md"
TABLE = re.compile(r"(?<=<!-- scripts/traffic -->\n).*(?=<!-- end of scripts/traffic -->)", re.DOTALL)
# By a word of the host's name. The first that matches stands.
HOSTS = {
    "anthropic": "Anthropic",
    "api.openai": "OpenAI",
    "generativelanguage": "Gemini API",
    "aiplatform": "Vertex",
    "bedrock": "Bedrock",
    "azure": "Azure",
    "openrouter": "OpenRouter",
    "groq": "Groq",
    "mistral": "Mistral",
    "deepseek": "DeepSeek",
    "cerebras": "Cerebras",
    "z.ai": "Z.ai",
    "": "Others",
}


def row(name: str, calls: list[Replayed]) -> str:
    priced = [call for call in calls if call.exchange.has_a_price]
    known, refused = sum(call.known is not None for call in priced), sum(not call.was_sent for call in priced)
    changed = sum(call.was_sent and not call.is_unchanged for call in calls)
    counts = len(calls), changed, len(priced), known, len(priced) - known - refused, refused
    share = f"{known / len(priced):.1%}" if priced else ""
    return f"| {name} | {' | '.join(f'{count:,}' for count in counts)} | {share} |"


def table(calls: list[Replayed]) -> str:
    by_host = defaultdict(list)
    for call in calls:
        by_host[next(name for word, name in HOSTS.items() if word in call.exchange.host)].append(call)
    lines = [
        "| Host | Calls | Answers changed | Calls with a price | Known | Unknown | Refused | Share known |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
        *(row(name, by_host[name]) for name in HOSTS.values() if name in by_host),
        row("**All**", calls),
    ]
    library = version("genai-prices")
    unlisted = sum(call.exchange.is_paid and not call.exchange.has_a_price and not call.was_sent for call in calls)
    note = f"The prices were those of genai-prices {library}. Another {unlisted} calls had none, and were refused."
    return "\n".join(["", *lines, "", note, "", ""])


def main() -> None:
    with tempfile.TemporaryDirectory() as home, chdir(home), patch.dict(os.environ, HOME=home, clear=True):
        os.mkdir(".runtab")
        calls = replay(SHARED / "traffic/exchanges.jsonl.xz")
    PAGE.write_text(TABLE.sub(text := table(calls), PAGE.read_text()))
    print(text)
    reasons = Counter((call.exchange.host, call.why) for call in calls if call.exchange.is_paid and call.why)
    for (host, why), count in sorted(reasons.items()):
        print(f"{count:4} {host}: {why}")


if __name__ == "__main__":
    main()
