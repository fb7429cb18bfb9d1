"""Whether a command behind the gateway has a key or a sign-in of its own, with which it could have gone around."""

from collections.abc import Mapping
from pathlib import Path

from ledger.agents.claude import settings as claude_settings
from ledger.common.errors import RuntabError
from ledger.config.upstreams import STAND_IN_KEY
from ledger.providers.keys import may_have_a_key, may_name_a_key
from ledger.system.files import read_text


def has_another_way_to_pay(environment: Mapping[str, str]) -> bool:
    """`environment` is the command's. A doubt counts as yes."""
    given = (f"{name}={value}" for name, value in environment.items() if value.strip() not in ("", STAND_IN_KEY))
    if any(may_name_a_key(each.partition("=")[0]) or may_have_a_key(each) for each in given):
        return True
    home = Path(environment.get("HOME") or Path.home())
    claude = Path(environment.get("CLAUDE_CONFIG_DIR") or home / ".claude")
    gemini = Path(environment.get("GEMINI_CLI_HOME") or home) / ".gemini"
    sign_ins = [
        claude / ".credentials.json",
        Path(environment.get("CODEX_HOME") or home / ".codex") / "auth.json",
        gemini / "oauth_creds.json",
    ]
    settings = [
        Path(environment.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json",  # names a sign-in that a keychain holds
        claude / "settings.json",
        *(claude_settings.settings_path(scope, Path.cwd()) for scope in ("project", "local")),
        gemini / ".env",
        Path(".env"),
    ]
    try:
        texts = [read_text(path, claude_settings.LARGEST_SETTINGS) for path in settings if path.is_file()]
        return any(map(Path.exists, sign_ins)) or any(map(_names_a_key, texts))
    except (OSError, RuntabError):
        return True


def _names_a_key(text: str) -> bool:
    # Claude Code notes there that its user has approved the stand-in.
    return "oauthAccount" in text or may_name_a_key(text.replace("customApiKeyResponses", ""))
