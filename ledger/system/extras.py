"""How to add an extra to this installation. runtab is not on PyPI, so the command names where it came from."""

import json
import os
import shlex
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from urllib.parse import unquote, urlsplit


def how_to_install(extra: str) -> str:
    origin = _origin(extra)
    # By way of this Python, since pipx and uv keep runtab in an environment of its own. sqlite-utils brings pip.
    command = shlex.join([sys.executable, "-m", "pip", "install", *(origin or [f".[{extra}]"])])
    return f"Install the {extra} extra{'' if origin else ', in a clone of runtab'}: {command}"


def _origin(extra: str) -> list[str] | None:
    """pip's arguments for the folder, file or git URL that was installed."""
    with suppress(PackageNotFoundError, KeyError, ValueError):
        record = json.loads(distribution("runtab").read_text("direct_url.json") or "")
        if git := record.get("vcs_info"):
            where = record["url"].replace("file:///", "file://localhost/")  # older pips insist on a host
            return [f"runtab[{extra}] @ {git['vcs']}+{where}@{git['commit_id']}"]
        url = urlsplit(record["url"])
        if url.scheme == "file" and os.path.exists(path := unquote(url.path)):
            editable = ["--editable"] if record.get("dir_info", {}).get("editable") else []
            return [*editable, f"{path}[{extra}]"]
    return None
