"""The key that `runtab login` keeps on this machine. It is for one service, and is sent to no other."""

import json
import os
import shlex
import time
from pathlib import Path
from typing import NamedTuple

from ledger.common.errors import InvalidInput, Unauthorized
from ledger.system.files import read_text, replacing
from ledger.system.variables import state_path


class Login(NamedTuple):
    url: str
    user: str
    key: str
    expires: float | None  # in seconds since 1970


def login_file() -> Path:
    return Path(state_path(), "login.json")  # not among the settings, which people copy and commit


def kept_login() -> Login | None:
    if not os.path.exists(path := login_file()):
        return None
    try:
        match json.loads(read_text(path, 64 * 1024)):
            case {"url": str(url), "user": str(user), "key": str(key), "expires": float() | int() | None as expires}:
                return Login(url, user, key, expires)
    except ValueError:
        pass
    raise InvalidInput(f"cannot read {path}; run `runtab login URL` again, or `runtab logout`")


def keep_login(login: Login) -> None:
    with replacing(login_file(), private=True) as file:
        file.write(json.dumps(login._asdict()).encode())


def key_for(url: str) -> str | None:
    login = kept_login()
    if not login or login.url != url.strip().rstrip("/"):
        return None
    if login.expires and login.expires <= time.time():
        raise Unauthorized(f"your sign-in has expired; run `runtab login {shlex.quote(login.url)}`")
    return login.key
