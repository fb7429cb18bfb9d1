"""Reading the small files that people write, and replacing a file whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ledger.common.errors import InvalidInput

LARGEST_YAML = 64 * 1024


def read_text(path: Path, most_bytes: int) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise InvalidInput(f"{path} is larger than the limit of {most_bytes // 1024:,} KiB")
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text; save it as UTF-8") from None


def yaml_exists(path: Path) -> bool:
    if not path.exists() and (misnamed := path.with_suffix(".yml")).exists():
        raise InvalidInput(f"{misnamed} would be ignored; rename it to {path.name}")
    return path.exists()


@contextmanager
def replacing(path: Path, *, durable: bool = True, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place and the permissions of `path` only if the block ends well."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must stay what it is
        with open(path, "wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            if path.exists() and not private:
                draft.chmod(path.stat().st_mode)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
