from datetime import UTC, datetime, timedelta

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey

from ledger.common.errors import Unauthorized
from ledger.service.issuer import KEYS_LAST, Issuer, IssuerFailed
from tests.support.issuer import mock_issuer


@pytest.fixture
def provider():
    with mock_issuer() as provider:
        yield provider


def now(**later):
    return datetime.now(UTC) + timedelta(**later)


@pytest.mark.parametrize(
    ("claims", "said"),
    [
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "no valid 'exp'"),
        ({"nbf": 2**40}, "no valid 'nbf'"),
        ({"sub": ""}, "no valid 'sub'"),
        ({"aud": "other"}, "not addressed to runtab"),
        ({"aud": None}, "not addressed to runtab"),
        ({"iss": "https://other.example"}, "another issuer"),
    ],
)
def test_a_wrong_claim_is_named(provider, claims, said):
    with pytest.raises(Unauthorized, match=said):
        Issuer(provider.url).verify(provider.sign(**claims), "runtab", now())


def test_only_the_providers_own_key_signs(provider):
    claims, kid = jwt.decode(provider.sign(), provider.key).claims, provider.key.kid
    forged = [
        jwt.encode({"alg": "ES256", "kid": kid}, claims, ECKey.generate_key("P-256")),
        jwt.encode({"alg": "HS256", "kid": kid}, claims, OctKey.generate_key(256)),
        f"eyJhbGciOiJub25lIn0.{provider.sign().split('.')[1]}.",
    ]
    for token in *forged, "", "a.b.c", "W10.W10.W10", "é" * 100_000:
        with pytest.raises(Unauthorized):
            Issuer(provider.url).verify(token, "runtab", now())


def test_keys_are_kept_and_follow_a_rotation(provider):
    issuer, start, old = Issuer(provider.url + "/"), now(), provider.sign()
    assert issuer.verify(old, "runtab", start)["sub"] == "someone"
    provider.rotate()
    with pytest.raises(Unauthorized):
        issuer.verify(provider.sign(), "runtab", start)
    assert issuer.verify(old, "runtab", start) and len(provider.requests) == 2
    assert issuer.verify(provider.sign(), "runtab", start + timedelta(seconds=10))
    withdrawn = provider.sign()
    provider.rotate()
    with pytest.raises(Unauthorized):
        issuer.verify(withdrawn, "runtab", start + 2 * KEYS_LAST)


def test_a_provider_that_fails_is_asked_again_soon(provider):
    issuer, keys = Issuer(provider.url), provider.answers.pop("/keys")
    with pytest.raises(IssuerFailed, match="404"):
        issuer.verify(provider.sign(), "runtab", now())
    provider.answers["/keys"] = keys
    assert issuer.verify(provider.sign(), "runtab", now(seconds=11))
