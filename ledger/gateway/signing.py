"""A cloud's library may block while it finds or refreshes credentials, so each account has a thread of its own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

from ledger.common.errors import InvalidInput
from ledger.providers.account import Account, NoCredentials, Signature

LONGEST_WAIT = 60  # seconds

_threads: WeakKeyDictionary[Account, ThreadPoolExecutor] = WeakKeyDictionary()


async def signature(account: Account, method: str, url: str, body: bytes) -> Signature:
    """It fails only with `NoCredentials`, and nothing has been sent by then."""

    def sign() -> Signature:
        account.require_library()
        return account.sign(method, url, body)

    if account not in _threads:
        _threads[account] = ThreadPoolExecutor(1, "signing")
    try:
        async with asyncio.timeout(LONGEST_WAIT):
            return await asyncio.wrap_future(_threads[account].submit(sign))
    except TimeoutError:
        raise NoCredentials("the cloud's credentials did not come in time") from None
    except (InvalidInput, ImportError) as error:
        raise NoCredentials(str(error)) from None
