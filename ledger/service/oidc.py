"""Signing people in with OpenID Connect's code flow. No server keeps anything between its two steps."""

import os
import secrets
from base64 import b64encode
from typing import cast
from urllib.parse import quote, urlencode

from starlette.requests import Request

from ledger.common.errors import InvalidInput, Refused, Unauthorized
from ledger.common.models import validate
from ledger.common.pkce import challenge_for
from ledger.config.oidc import OidcSettings
from ledger.config.settings import load_settings
from ledger.engine.boundary import Caller
from ledger.engine.tokens import create_token
from ledger.rules.access.events import Identity
from ledger.rules.access.people import SIGN_IN, PersonsRole, is_from_sign_in, labels_of, standing_of, user_in
from ledger.rules.access.tokens import CreateToken, RevokeToken, hash_of
from ledger.service.issuer import Issuer, IssuerFailed, JsonObject
from ledger.service.service import Service
from ledger.store.tokens import label_changes
from ledger.views.tokens import NewToken

CALLBACK = "/signin/callback"
_MAKER = Caller(user=SIGN_IN.partition("@")[0], host=SIGN_IN.partition("@")[2])


class SignIn:
    """Its methods block."""

    def __init__(self, service: Service, settings: OidcSettings, public_url: str | None) -> None:
        self._service, self._settings, self._issuer = service, settings, Issuer(settings.issuer)
        self.public_url = (public_url or "").rstrip("/")
        self._secret = os.environ.get(settings.client_secret_env or "", "").strip()
        if settings.client_secret_env and not self._secret:
            raise InvalidInput(f"oidc.client_secret_env names {settings.client_secret_env}, which is not set")

    def address(self, request: Request) -> str:
        return self.public_url or str(request.base_url).rstrip("/")

    def start(self, address: str, state: str, challenge: str, role: PersonsRole | None) -> str:
        """Where to send the browser."""
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": address + CALLBACK,
            "scope": " ".join(dict.fromkeys(["openid", "email", *self._settings.scopes])),
            "state": state,
            "nonce": _nonce(challenge, role),
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        endpoint = self._endpoint("authorization_endpoint")
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query, quote_via=quote)}"

    def finish(self, address: str, code: str, verifier: str, role: PersonsRole | None) -> NewToken:
        settings, answer = self._settings, self._redeem(address, code, verifier)
        claims = self._issuer.verify(str(answer.get("id_token")), settings.client_id, self._service.backend.now())
        if claims.get("azp", settings.client_id) != settings.client_id:
            raise Unauthorized("the identity token was made for another client")
        if claims.get("nonce") != _nonce(challenge_for(verifier), role):
            raise Unauthorized("the identity token is from another sign-in")
        more = self._user_info(claims, answer)
        user = user_in(claims if settings.user_claim in claims else more, settings.user_claim)
        standing = standing_of(user, (more | claims).get(settings.groups_claim), settings.groups, role)
        asked = {"name": f"{user}#{secrets.token_hex(4)}", "user": user, "expires": settings.expires}
        backend = self._service.backend
        labels = labels_of(user, standing, label_changes(backend.log))
        command = validate(CreateToken, asked | {"role": standing.role, "label": labels})
        identity = Identity(issuer=claims["iss"], subject=claims["sub"], id=hash_of(f"{claims['nonce']} {code}"))
        return create_token(backend.log, backend.trees, command, _MAKER, backend.now(), identity)

    def _redeem(self, address: str, code: str, verifier: str) -> JsonObject:
        client, headers = self._settings.client_id, {}
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form |= {"redirect_uri": address + CALLBACK}
        methods = self._metadata().get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        if self._secret and "client_secret_basic" in methods:
            pair = f"{quote(client, safe='')}:{quote(self._secret, safe='')}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        else:
            form |= {"client_id": client} | ({"client_secret": self._secret} if self._secret else {})
        try:
            return self._issuer.ask(self._endpoint("token_endpoint"), form, headers)
        except IssuerFailed as error:
            if str(error).endswith("(invalid_grant)"):
                raise Unauthorized("this sign-in has been used or has expired; start again") from None
            raise

    def _user_info(self, claims: JsonObject, answer: JsonObject) -> JsonObject:
        """Some providers leave the email address or the groups out of the identity token."""
        endpoint = self._metadata().get("userinfo_endpoint")
        if not endpoint or {self._settings.user_claim, self._settings.groups_claim} <= claims.keys():
            return {}
        more = self._issuer.ask(str(endpoint), headers={"Authorization": f"Bearer {answer.get('access_token')}"})
        if more.get("sub") != claims["sub"]:
            raise Unauthorized("the identity provider's answers are about different people")
        return more

    def _metadata(self) -> JsonObject:
        return self._issuer.metadata(self._service.backend.now())

    def _endpoint(self, name: str) -> str:
        if not str(url := self._metadata().get(name)).startswith(("https://", "http://")):
            raise IssuerFailed(f"the identity provider at {self._issuer.url} has no {name}, so it signs nobody in")
        return str(url)


def _nonce(challenge: str, role: PersonsRole | None) -> str:
    """So a code is good only with its verifier and for its role, even where the provider ignores PKCE."""
    return challenge_for(f"{challenge} {role}")


def sign_in_for(service: Service) -> SignIn | None:
    settings = load_settings(service.project)
    return SignIn(service, settings.oidc, settings.public_url) if settings.oidc else None


def sign_in_of(request: Request) -> SignIn:
    if not request.app.state.sign_in:
        raise Refused("this service has no identity provider; sign in with a token")
    return cast(SignIn, request.app.state.sign_in)


def sign_out(service: Service, who: Caller) -> bool:
    """Whether that ended the key."""
    if ends := bool(who.token and is_from_sign_in(who.token)):
        service.ask(RevokeToken(name=who.writer), _MAKER)
    return ends
