"""The real store on a fake clock, under processes of several users that crash and retry."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from random import Random
from typing import Any
from unittest.mock import patch

from ledger import Refused
from ledger.client.client import Client
from ledger.common.models import validate
from ledger.rules.budget.commands import COMMANDS
from ledger.rules.caps.commands import CAP_COMMANDS, FREEZE_COMMANDS

USERS = ["ada", "bo", "cy"]


class Crash(BaseException):
    pass


class Processes:
    def __init__(self, chance: Random, store: str, now: int, on_crash: Callable[[str], None]) -> None:
        self.chance, self.store, self.now, self.on_crash = chance, store, now, on_crash
        self.clients = {user: self.start(user) for user in USERS}

    def start(self, user: str) -> Client:
        with patch("ledger.client.client._user_name", return_value=user):
            return Client(self.store, clock=lambda: datetime.fromtimestamp(self.now, UTC))

    def any(self) -> Client:
        return self.clients[self.chance.choice(USERS)]

    def send(self, user: str, options: dict[str, Any], key: str) -> Any:
        """The answer, or `None` for a refusal. At times the first try dies, before its commit or after."""
        op, first = options["op"], None
        fields = {name: value for name, value in options.items() if name != "op" and value is not None}
        command: Any = validate((COMMANDS | CAP_COMMANDS | FREEZE_COMMANDS)[op], fields | {"key": key})
        with suppress(Refused):
            if self.chance.random() < (0.02 if op in COMMANDS else 0.2):
                self.on_crash(op)
                first = self._crash(user, command)
            receipt = self.clients[user].ask(command)
            same("whether it is a repeat", receipt.repeat, first is not None)
            if first is not None:
                same("the retry's answer", receipt, first.model_copy(update={"repeat": True}))
            return receipt
        same("the first answer to a command whose retry was refused", first, None)
        return None

    def _crash(self, user: str, command: Any) -> Any:
        dying, self.clients[user] = self.clients[user], self.start(user)
        insert = dying.log.insert

        def insert_some_and_die(rows: list[Any]) -> None:
            insert(rows[: self.chance.randint(1, len(rows))])
            raise Crash

        if self.chance.random() < 0.1:
            shutil.rmtree(dying.log.side_folder, ignore_errors=True)
        if self.chance.random() < 0.5:
            dying.log.insert = insert_some_and_die
        try:
            return dying.ask(command)
        except Crash:
            return None
        finally:
            dying.log.database.close()


def same(what: str, ours: object, expected: object) -> None:
    if ours != expected:
        raise AssertionError(f"{what}: runtab has {ours}, and the model {expected}")
