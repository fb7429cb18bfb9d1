"""The projects and locations on Vertex that the variables name. google-auth finds and refreshes the credentials."""

import re
import warnings
from typing import Any

from ledger.common.errors import Forbidden
from ledger.providers.account import Account, NoCredentials, Signature

_PATH = re.compile(r"(?P<version>/v1\w*)?(/projects/(?P<project>[^/]+)/locations/(?P<location>[^/]+))?(?P<model>/.*)")
_PROJECTS = "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "GCLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"
_LOCATIONS = "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"
_GOOGLES = re.compile(r"https://([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com(/v1)?")
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class Vertex(Account):
    """A sign-in may reach many projects, so a call goes only to those that are named. A key reaches only its own."""

    library = "google.auth.transport.requests", "google"
    secret_variables = ("GOOGLE_APPLICATION_CREDENTIALS",)
    own_headers = "x-goog-user-project", "x-goog-request-params", "x-goog-fieldmask", "x-goog-iam-"
    _credentials: Any = None

    def base_url(self, given: str | None) -> str:
        for_one_model = sorted(name for name in self.variables if name.startswith("VERTEX_REGION_"))
        self._projects, self._locations = self.named(*_PROJECTS), self.named(*_LOCATIONS, *for_one_model)
        if not self.has_key:
            self.required("Vertex's project", *_PROJECTS)
            self.required("Vertex's location", *_LOCATIONS)
        return given or _host("global")

    def takes_key(self, path: str) -> bool:
        return self.has_key and not (self._projects and "/projects/" in path)

    def resolved(self, path: str) -> str:
        """A client that takes its token for an API key names no project."""
        version, project, location, model = _parts(path)
        if self.takes_key(path):
            return path
        project, location = project or self._projects[0], location or self._locations[0]
        if project not in self._projects or location not in self._locations:
            projects, locations = (", ".join(dict.fromkeys(each)) for each in (self._projects, self._locations))
            raise Forbidden(f"on Vertex, this gateway serves only {projects} in {locations or 'no location'}")
        return f"{version}/projects/{project}/locations/{location}{model}"

    def address(self, path: str) -> str:
        """Anthropic's clients have the version in their base URL, and Google's in the path."""
        version, _, location, _ = _parts(path)
        base = f"{_host(location or 'global')}/v1" if _GOOGLES.fullmatch(self.url) else self.url
        return (base.removesuffix("/v1") if version else base) + path

    def sign(self, method: str, url: str, body: bytes) -> Signature:
        from google.auth.transport.requests import Request

        headers: dict[str, str] = {}
        try:
            self._credentials = self._credentials or self._found()
            if not self._credentials.valid:
                self._credentials.refresh(Request())
            self._credentials.apply(headers)
        except Exception as error:
            self._credentials, advice = None, "run `gcloud auth application-default login`"
            raise NoCredentials(f"the gateway has no Google credentials ({type(error).__name__}); {advice}") from None
        return Signature(headers, self._credentials.token)

    def _found(self) -> Any:
        import google.auth

        auth: Any = google.auth
        with warnings.catch_warnings(action="ignore"):  # under `exec`, standard error is the command's
            if file := self.variables.get("GOOGLE_APPLICATION_CREDENTIALS"):
                return auth.load_credentials_from_file(file, _SCOPES)[0]
            return auth.default(_SCOPES)[0]


def _parts(path: str) -> tuple[str, str, str, str]:
    found = _PATH.fullmatch(path)
    assert found  # every path starts with a slash
    return found["version"] or "", found["project"] or "", found["location"] or "", found["model"]


def _host(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return (
        "https://aiplatform.googleapis.com" if location == "global" else f"https://{location}-aiplatform.googleapis.com"
    )
