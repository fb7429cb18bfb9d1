"""A call that has no price, at a real service."""

from datetime import UTC, datetime
from functools import partial

from ledger.service.alerts.receivers import Receiver
from ledger.service.alerts.sender import Sender
from ledger.store.log import StoredLog
from ledger.store.opening import open_database
from tests.support.commands import runtab
from tests.support.gateway import gateway_before, messages
from tests.support.price_lists import published, serving, with_model
from tests.support.providers import RATES
from tests.support.receivers import webhook
from tests.support.team import Team, admin_of


def test_each_refusal_is_an_event_and_each_model_gets_one_alert(project, providers, monkeypatch):
    monkeypatch.setitem(RATES, "claude-next", RATES["claude-sonnet-4-6"])
    store = str(project / "served.db")
    with gateway_before(providers, store) as service, webhook() as hook:
        team, log = Team(admin_of(service)), StoredLog(open_database(store, 10))
        sender = Sender(log, Receiver(1, hook.url), "https://runtab.example/", partial(datetime.now, UTC))

        def status_of(model):
            return service.call(team.agent.secret, messages(model=model)).status

        models = ["house-model", "house-model", "claude-sonnet-4-6", "house-model", *(f"made-up-{n}" for n in range(9))]
        assert [status_of(model) for model in models] == [402, 402, 200, *[402] * 10]
        assert team.admin.do("status", run=team.run)["state"] == "open"
        while sender.step():
            pass
        log.database.close()
        alerted = [message["title"].partition(" needs a price for ")[2].split()[0] for message in hook.messages]
        assert alerted == ["house-model", "made-up-0", "made-up-1", "made-up-2", "made-up-3"]

        assert runtab("history --store", store, team.run).out.count("no price for model house-model") == 3
        assert runtab("report --store", store, team.run).out.count("no price for model house-model") >= 3
        runtab("replay --store", store)

        with serving(with_model(published(), "claude-next", input=3, output=15)) as url:
            assert status_of("claude-next") == 402
            runtab("prices update --url", url)
        assert status_of("claude-next") == 200
