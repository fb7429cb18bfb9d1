"""Records the quota that an answer's headers show, before the client can make its next call."""

from collections.abc import Mapping

from ledger.common.recent import Recent
from ledger.gateway.admission import LedgerQueue
from ledger.gateway.errors import logger
from ledger.gateway.payers import MOST_KEPT, Payer
from ledger.providers.provider import Api
from ledger.rules.budget.commands import Quota
from ledger.rules.budget.quota import QuotaReadings, is_news


class QuotaRecorder:
    def __init__(self, ledger: LedgerQueue) -> None:
        self._ledger = ledger
        self._recorded: Recent[str, QuotaReadings] = Recent(MOST_KEPT)  # by run, since most answers repeat the last

    async def record(self, payer: Payer, api: Api, headers: Mapping[str, str]) -> None:
        seen, known = api.quota(headers), self._recorded.get(payer.run) or ()
        if not (news := [Quota.of(payer.run, each) for each in seen if is_news(known, each)]):
            return
        try:
            await self._ledger.submit(payer, news)
        except Exception as error:  # the answer is paid for, and the next one shows the quota again
            logger.warning("The quota of run %r was not recorded: %s", payer.run, type(error).__name__)
        else:
            self._recorded[payer.run] = seen
