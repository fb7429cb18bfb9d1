"""The file in which `runtab prices update` keeps a price list, beside the user's settings. Light to import.

It has three parts: a line with the checksum of the rest, a line that says where the list came from, and the list.
"""

import os
import re
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgspec

from ledger.common.errors import InvalidInput
from ledger.system.environment import config_folder
from ledger.system.files import replacing

LARGEST = 16 * 1024**2


class Fetched(msgspec.Struct, frozen=True):
    url: str
    at: datetime
    library: str  # the release of genai-prices that was installed then

    @property
    def is_outdated(self) -> bool:
        """The library does not say how old its own list is, so a later release is taken to have a later one."""
        return _numbers(library_release()) > _numbers(self.library)


def kept_path() -> Path:
    return config_folder() / "fetched-prices"


def stamp() -> str:
    """Changes whenever the file does. Empty if there is none."""
    try:
        found = os.stat(path := kept_path())
    except OSError:
        return ""
    return f"{path} {found.st_ino} {found.st_size} {found.st_ctime_ns}"


def keep(body: bytes, url: str) -> None:
    rest = msgspec.json.encode(Fetched(url, datetime.now(UTC), library_release())) + b"\n" + body
    with replacing(kept_path()) as file:
        file.write(_checksum(rest) + b"\n" + rest)


def read() -> tuple[Fetched, bytes] | None:
    """`None` if the library's own list applies. A damaged file is an error, since it may have had higher prices."""
    if not stamp():
        return None
    try:
        with open(kept_path(), "rb") as file:
            checksum, _, rest = file.read(2 * LARGEST).partition(b"\n")
        if checksum != _checksum(rest):
            raise damaged("it was changed or cut short")
        heading, _, body = rest.partition(b"\n")
        fetched = msgspec.json.decode(heading, type=Fetched)
    except OSError as error:
        raise damaged(error.strerror) from None
    except msgspec.DecodeError as error:
        raise damaged(error) from None
    return None if fetched.is_outdated else (fetched, body)


def damaged(why: object) -> InvalidInput:
    return InvalidInput(
        f"the price list in {kept_path()} cannot be used: {why}; run `runtab prices update`, or delete it"
    )


def list_name(fetched: Fetched | None) -> str:
    if fetched:
        return f"the list fetched on {fetched.at:%F} from {fetched.url}"
    return f"the list that came with genai-prices {library_release()}"


def old_list_note() -> str:
    """For where a price is missing. It leaves out the URL, since an agent may read it."""
    try:
        found = read()
    except InvalidInput as error:
        return str(error)
    age = f"was fetched on {found[0].at:%F}" if found else f"came with genai-prices {library_release()}"
    return f"the price list {age}, and a person can fetch the current one with `runtab prices update`"


def library_release() -> str:
    from importlib.metadata import version

    return version("genai-prices")


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]


def _checksum(data: bytes) -> bytes:
    return sha256(data).hexdigest().encode()
