"""An OpenID provider, as the service sees it: where its endpoints are, and whether it signed an identity token."""

import json
import threading
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, cast
from urllib.parse import urlencode

from joserfc import jws, jwt
from joserfc.errors import ClaimError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet, KeySetSerialization

from ledger.common.errors import StoreError, Unauthorized
from ledger.system.fetching import NotFetched, fetch

JsonObject = dict[str, Any]

LEEWAY = timedelta(seconds=60)  # between the provider's clock and ours
KEYS_LAST = timedelta(minutes=10)  # then a key that the provider has withdrawn stops working
BETWEEN_FETCHES = timedelta(seconds=10)  # anyone can send a token that names an unknown key
LARGEST_TOKEN = 64 * 1024

# Never `none`, and no shared secrets: with those, a public key could sign.
_SIGNATURES = jws.JWSRegistry(
    algorithms=[f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["Ed25519", "EdDSA"],
    strict_check_header=False,
)
_MALFORMED = JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError


class IssuerFailed(StoreError):
    """The provider could not be asked, or refused."""


class Issuer:
    """Threads may share one, and should, since it keeps the keys. Its methods block."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._lock = threading.Lock()
        self._known: tuple[JsonObject, KeySet] | str = ""  # or why the last fetch failed
        self._fetched: datetime | None = None

    def metadata(self, now: datetime) -> JsonObject:
        return self._discovered(now, KEYS_LAST)[0]

    def verify(self, token: str, audience: str, now: datetime) -> JsonObject:
        """The claims of a token that this issuer signed for `audience`, and that is in force."""
        if claimed_issuer(token).rstrip("/") != self.url.rstrip("/"):
            raise Unauthorized("the identity token is from another issuer")
        try:
            try:
                claims = jwt.decode(token, self._discovered(now, KEYS_LAST)[1], registry=_SIGNATURES).claims
            except InvalidKeyIdError:  # the provider may have a new key
                claims = jwt.decode(token, self._discovered(now, BETWEEN_FETCHES)[1], registry=_SIGNATURES).claims
        except _MALFORMED:
            raise Unauthorized(f"the identity token is not signed by {self.url}") from None
        try:
            jwt.JWTClaimsRegistry(
                now=int(now.timestamp()),
                leeway=int(LEEWAY.total_seconds()),
                iss={"essential": True, "value": self.metadata(now)["issuer"]},
                aud={"essential": True, "value": audience},
                sub={"essential": True},
                exp={"essential": True},
            ).validate(claims)
        except ExpiredTokenError:
            raise Unauthorized("the identity token has expired") from None
        except ClaimError as error:
            fault = f"is not addressed to {audience}" if error.claim == "aud" else f"has no valid {error.claim!r}"
            raise Unauthorized(f"the identity token {fault}") from None
        except _MALFORMED:
            raise Unauthorized("the identity token's claims are not valid") from None
        return claims

    def ask(self, url: str, form: Mapping[str, str] | None = None, headers: Mapping[str, str] = {}) -> JsonObject:
        """The JSON object at one of its endpoints."""
        data, headers = urlencode(form).encode() if form else None, {"Accept": "application/json", **headers}
        try:
            answer = _object_in(fetch(url, most_bytes=1 << 20, seconds=20, data=data, headers=headers))
        except NotFetched as error:
            said = f" ({str(code)[:100]})" if (code := _object_in(error.body).get("error")) else ""
            raise IssuerFailed(f"cannot ask the identity provider at {url}: {error}{said}") from None
        if not answer:
            raise IssuerFailed(f"{url} does not answer as an OpenID provider does")
        return answer

    def _discovered(self, now: datetime, oldest: timedelta) -> tuple[JsonObject, KeySet]:
        with self._lock:
            oldest = BETWEEN_FETCHES if isinstance(self._known, str) else oldest
            if self._fetched is None or abs(now - self._fetched) >= oldest:
                try:
                    self._known = self._discover()
                except IssuerFailed as error:
                    self._known = str(error)
                self._fetched = now
            if isinstance(self._known, str):
                raise IssuerFailed(self._known)
            return self._known

    def _discover(self) -> tuple[JsonObject, KeySet]:
        metadata = self.ask(f"{self.url.rstrip('/')}/.well-known/openid-configuration")
        if (named := str(metadata.get("issuer"))).rstrip("/") != self.url.rstrip("/"):
            raise IssuerFailed(f"the identity provider at {self.url} calls itself {named[:200]}; use that as `issuer`")
        try:
            return metadata, KeySet.import_key_set(cast(KeySetSerialization, self.ask(metadata["jwks_uri"])))
        except _MALFORMED:
            raise IssuerFailed(f"the identity provider at {self.url} publishes no keys that runtab can use") from None


def claimed_issuer(token: str) -> str:
    """Not verified, so it is good only for choosing among the issuers that the settings name."""
    try:
        if len(token) <= LARGEST_TOKEN:
            return str(_object_in(jws.extract_compact(token.encode(), registry=_SIGNATURES).payload)["iss"])
    except _MALFORMED:
        pass
    raise Unauthorized("that is not an identity token")


def _object_in(text: bytes) -> JsonObject:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
