"""The demo's stand-in for an agent. It calls no model: its work is written out here, and its token counts are made up.

usage: demo_agent.py PROMPT
"""

import subprocess
import sys
from pathlib import Path

PLAN = Path("specs/001-search/tasks.md")
# By task: the code that does it, and the tokens that a model might write on the way.
WORK = {
    "T001": ("def words(text):\n    return set(text.lower().split())", 95_000),
    "T002": ("def score(query, name):\n    return len(words(query) & words(name))", 120_000),
    "T003": ("def matching(query, names):\n    return [name for name in names if score(query, name)]", 85_000),
    "T004": (
        "def search(query, names):\n    return sorted(matching(query, names), key=lambda n: -score(query, n))",
        155_000,
    ),
}


def spend(tokens: int) -> None:
    counts = ["--input-tokens", str(3 * tokens), "--output-tokens", str(tokens)]
    subprocess.run(["runtab", "spend", "--model", "claude-opus-4-5", *counts], check=True, stdout=subprocess.DEVNULL)


if task := next((task for task in WORK if task in sys.argv[-1]), None):
    code, tokens = WORK[task]
    with Path("search.py").open("a") as file:
        print(code, end="\n\n\n", file=file)
    PLAN.write_text(PLAN.read_text().replace(f"[ ] {task}", f"[x] {task}"))
    spend(tokens)
else:
    spend(35_000)
    print("Every criterion is met.\nPASS")
