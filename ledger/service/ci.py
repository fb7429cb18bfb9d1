"""A CI job trades its identity token for a runner's token, or for more time on the one that it has."""

import secrets
from collections.abc import Iterator
from datetime import datetime

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ledger.common.errors import Forbidden, InvalidInput, Unauthorized
from ledger.config.ci import CiSettings
from ledger.config.settings import load_settings
from ledger.engine.boundary import Caller
from ledger.engine.requests import answer_line
from ledger.engine.tokens import create_token, renew_token
from ledger.rules.access.ci import Claims, identity_in, no_rule_for
from ledger.rules.access.tokens import CreateToken, RenewToken
from ledger.service.api import body_of, credentials, respond
from ledger.service.issuer import Issuer, claimed_issuer
from ledger.service.service import Service, signing_in
from ledger.views.answers import View

LONGEST_SECRET = 4096


class CiDoor:
    def __init__(self, service: Service) -> None:
        settings = load_settings(service.project)
        self._service, self._rules, self._url = service, settings.ci, (settings.public_url or "").rstrip("/")
        self._issuers = {rule.issuer.rstrip("/"): Issuer(rule.issuer) for rule in self._rules.values()}
        for name, rule in self._rules.items():
            if not self._audience(rule):
                raise InvalidInput(f"ci.{name} needs an audience; set public_url to the address that jobs use")
        self.routes = [Route("/v1/ci/token", self._token, methods=["POST"])]

    async def _token(self, request: Request) -> Response:
        """The body is empty, or else the secret of the token to renew."""
        held = (await body_of(request, LONGEST_SECRET)).decode("latin-1").strip()
        return respond(answer_line(await run_in_threadpool(self._trade, credentials(request)[0], held)))

    def _trade(self, identity_token: str, held: str) -> View:
        backend, now = self._service.backend, self._service.backend.now()
        with signing_in(identity_token):
            asked, claims = self._admit(identity_token, now)
            who, identity = Caller("ci", str(asked.user)), identity_in(claims)
            if not held:
                return create_token(backend.log, backend.trees, asked, who, now, identity)
            renewal = RenewToken(name=self._service.authenticate(held, "").writer, expires=str(asked.expires))
            return renew_token(backend.log, backend.trees, renewal, who, now, identity)

    def _admit(self, identity_token: str, now: datetime) -> tuple[CreateToken, Claims]:
        """By the first rule that lets the job in. If none does, the first about its repository says why."""
        refusals = []
        verified = list(self._verified(identity_token, now))
        for name, rule, claims in verified:
            if rule.is_about(claims):
                try:
                    return rule.admit(name, claims, secrets.token_hex(6), rule.expires), claims
                except Forbidden as refusal:
                    refusals.append(refusal)
        raise refusals[0] if refusals else no_rule_for(verified[0][2])

    def _verified(self, identity_token: str, now: datetime) -> Iterator[tuple[str, CiSettings, Claims]]:
        """The rules whose issuer signed it for their audience. There is at least one."""
        url = claimed_issuer(identity_token).rstrip("/")
        rules = {name: rule for name, rule in self._rules.items() if rule.issuer.rstrip("/") == url}
        found: dict[str, Claims] = {}
        refusal = Unauthorized("the service has no CI rule for this identity token's issuer; see `ci` in its settings")
        for audience in sorted(set(map(self._audience, rules.values()))):
            try:
                found[audience] = self._issuers[url].verify(identity_token, audience, now)
            except Unauthorized as error:
                refusal = error
        if not found:
            raise refusal
        return ((name, rule, claims) for name, rule in rules.items() if (claims := found.get(self._audience(rule))))

    def _audience(self, rule: CiSettings) -> str:
        return rule.audience or self._url
