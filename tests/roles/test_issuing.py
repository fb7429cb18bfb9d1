"""The rules for making and revoking tokens, with no store."""

from datetime import UTC, datetime, timedelta

import pytest

from ledger.common.errors import Forbidden
from ledger.rules.access.issuing import authorise_request, issue
from ledger.rules.access.tokens import CreateToken, ListTokens, RevokeToken, hash_of

NOW = datetime(2026, 12, 1, tzinfo=UTC)


def made(name, role, by=None, **options):
    return issue(CreateToken(name=name, role=role, **options), by, "ana", NOW, hash_of(name))


@pytest.mark.parametrize(("role", "name", "hours"), [("runner", "ci/a", 2), ("admin", "a", 5)])
def test_only_a_runners_token_is_named_under_its_maker_and_ends_with_it(role, name, hours):
    token = made("a", "agent", made("ci", role, expires="2h"), run="r", expires="5h")
    assert (token.name, token.expires) == (name, NOW + timedelta(hours=hours))


@pytest.mark.parametrize(
    "asked",
    [
        ListTokens(),
        RevokeToken(name="ci2/a"),
        CreateToken(name="a", role="auditor"),
        CreateToken(name="a", role="agent", run="missing"),
    ],
)
def test_what_is_left_to_an_admin(asked):
    authorise_request(made("ana", "admin"), asked, pytest.fail)
    with pytest.raises(Forbidden):
        authorise_request(made("ci", "runner"), asked, lambda run: None)
