"""One customer's account at a cloud: where its calls go, and how they are signed if it has no key."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import ClassVar, NamedTuple

from ledger.common.errors import InvalidInput, RuntabError
from ledger.system.extras import how_to_install


class NoCredentials(RuntabError):
    """The message goes to the client, so it quotes nothing of the library's."""


class Signature(NamedTuple):
    headers: dict[str, str]
    secret: str | None  # that an error's body could quote


class Account:
    """To make one looks for no credentials and loads no library. Only `sign` does."""

    library: ClassVar[tuple[str, str] | None] = None  # the module that signs, and runtab's extra that has it
    secret_variables: ClassVar[tuple[str, ...]] = ()  # that the library reads
    own_headers: ClassVar[tuple[str, ...]] = ()  # the starts of those that a client may not set
    takes_query: ClassVar[bool] = True

    def __init__(self, url: str | None, variables: Mapping[str, str], *, has_key: bool) -> None:
        """Raises `InvalidInput` if the variables leave open where its calls go."""
        self.variables, self.has_key = variables, has_key
        self.url = self.base_url(url and url.rstrip("/"))

    def base_url(self, given: str | None) -> str:
        raise NotImplementedError

    def resolved(self, path: str) -> str:
        """With all that sets the call's price. Raises `Forbidden` for a path that leads out of the account."""
        return path

    def address(self, path: str) -> str:
        return self.url.removesuffix("/v1") + path

    def takes_key(self, path: str) -> bool:
        return self.has_key

    def sign(self, method: str, url: str, body: bytes) -> Signature:
        """It may block, or raise `NoCredentials`. One thread calls it at a time."""
        raise NotImplementedError

    def require_library(self) -> None:
        if self.library:
            module, extra = self.library
            try:
                import_module(module)
            except ImportError:
                raise NoCredentials(f"the gateway needs a library to sign in. {how_to_install(extra)}") from None

    def named(self, *variables: str) -> list[str]:
        """The values of those that are set. Each becomes part of an address, so it may not lead to another host."""
        values = {name: value for name in variables if (value := self.variables.get(name, "").strip())}
        for name, value in values.items():
            if not re.fullmatch(r"([\w.-]+:)?[\w-]+" if "PROJECT" in name else r"[\w-]+", value, re.ASCII):
                raise InvalidInput(f"{name} should have only letters, digits and hyphens")
        return list(values.values())

    def required(self, what: str, *variables: str) -> str:
        if not (found := self.named(*variables)):
            raise InvalidInput(f"the gateway needs {what}; set {variables[0]}")
        return found[0]
