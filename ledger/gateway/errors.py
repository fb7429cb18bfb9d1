"""The ways that a request ends without an answer from the upstream."""


class Failure(Exception):
    """The gateway answers by itself. The message goes to the client, so it quotes no key and no prompt."""

    def __init__(self, status: int, message: str, *, may_retry: bool = False) -> None:
        super().__init__(message if message.startswith("runtab") else f"runtab: {message}")
        self.status, self.may_retry = status, may_retry


class ClientLeft(Exception):
    """Before its call was made."""
