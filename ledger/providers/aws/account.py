"""An AWS account in one region. botocore finds its credentials, refreshes them and signs with them."""

import re
from time import monotonic
from typing import Any, ClassVar
from urllib.parse import quote

from ledger.providers.account import Account, NoCredentials, Signature

_KEYS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
_REREAD_AFTER = 60  # seconds
_REGION_IN_URL = re.compile(r"[/.]bedrock-[\w-]+\.([a-z]{2}(?:-[a-z]+)+-\d+)\.")


class _Aws(Account):
    library = "botocore", "aws"
    secret_variables = _KEYS
    own_headers = ("x-amz-",)
    service: ClassVar[str]
    usual_url: ClassVar[str]
    _credentials: Any = None
    _read_at = 0.0

    def base_url(self, given: str | None) -> str:
        return given or self.usual_url.format(self._region(None))

    def sign(self, method: str, url: str, body: bytes) -> Signature:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request, credentials = AWSRequest(method, url, data=body), self._fresh_credentials()
        SigV4Auth(credentials, self.service, self._region(url)).add_auth(request)
        return Signature(dict(request.headers), credentials.token)

    def _region(self, url: str | None) -> str:
        found = _REGION_IN_URL.search(url or "")
        return found[1] if found else self.required("Bedrock's region", "AWS_REGION", "AWS_DEFAULT_REGION")

    def _fresh_credentials(self) -> Any:
        from botocore.session import Session

        try:
            # botocore never reads a file again, though a sign-in tool may have rewritten it.
            is_stale = monotonic() > self._read_at + _REREAD_AFTER and not hasattr(self._credentials, "refresh_needed")
            if self._credentials is None or is_stale:
                key_id, secret, token = (self.variables.get(name, "").strip() or None for name in _KEYS)
                session = Session(profile=self.variables.get("AWS_PROFILE") or None)
                if key_id and secret:
                    session.set_credentials(key_id, secret, token)
                self._credentials, self._read_at = session.get_credentials(), monotonic()
            if self._credentials:
                return self._credentials.get_frozen_credentials()
            why = "none were found"
        except Exception as error:
            why = type(error).__name__
        raise NoCredentials(f"the gateway has no AWS credentials ({why}); sign in, or set AWS_BEARER_TOKEN_BEDROCK")


class Bedrock(_Aws):
    service, usual_url = "bedrock", "https://bedrock-runtime.{}.amazonaws.com"
    takes_query = False  # at AWS, one can name another action than the path does

    def address(self, path: str) -> str:
        """An ARN has a slash, and is one segment all the same."""
        model, _, action = path.removeprefix("/model/").rpartition("/")
        return f"{self.url}/model/{quote(model, safe=':')}/{action}"


class Mantle(_Aws):
    service, usual_url = "bedrock-mantle", "https://bedrock-mantle.{}.api.aws"

    def base_url(self, given: str | None) -> str:
        url = super().base_url(given)
        return f"{url}/anthropic" if url.endswith(".api.aws") else url

    def address(self, path: str) -> str:
        """OpenAI's routes are beside Anthropic's, not under them."""
        return (self.url if path.startswith("/v1/messages") else self.url.removesuffix("/anthropic")) + path
