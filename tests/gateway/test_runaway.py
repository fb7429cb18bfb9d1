"""An agent that repeats one call, through a real service with no policy of its own."""

from tests.support.gateway import gateway_before, messages
from tests.support.receivers import webhook
from tests.support.team import admin_of


def test_a_runaway_alerts_once_before_a_third_of_its_limit_is_gone(project, providers):
    providers.input_tokens, providers.output_tokens = 75_000, 200
    with webhook() as hook, gateway_before(providers, str(project / "served.db"), notify=[hook.url]) as service:
        admin = admin_of(service)
        admin.do("start", run="night", cost=20)
        key = service.key_for("night")

        def repeat(times):
            assert {service.call(key, messages("try again", 200)).status for _ in range(times)} == {200}

        repeat(21)
        alert = hook.arrivals.get(timeout=60)
        assert providers.bill < 20 / 3
        assert alert["title"] == "runtab: night goes on, but the cache has stopped hitting"
        assert "Rule AG-BUD-008: the cache has stopped hitting (cache_misses is 10)" in alert["message"]

        repeat(44)
        assert 19.7 < providers.bill < 20
        admin.do("raise", run="night", cost=30, reason="alerts come in order, so this one is the last")
        assert "raised a limit" in hook.arrivals.get(timeout=60)["title"]
        checks = [event["data"] for event in admin.events("night") if event["type"] == "check.decided"]
        assert {check["command"]["model"] for check in checks} == {"claude-opus-5-6"}
