"""Whether a hook asks for notes to the model."""

from contextlib import suppress
from pathlib import Path

from ledger.common.errors import RuntabError
from ledger.system.environment import settings_files
from ledger.system.files import LARGEST_YAML, read_text


def wants_notes(project: Path) -> bool:
    """Parsing the settings is slow, so only those that have the word are parsed."""
    with suppress(RuntabError, OSError):
        if any(path.exists() and "notes" in read_text(path, LARGEST_YAML) for path in settings_files(project)):
            from ledger.config.settings import load_settings

            return load_settings(project, only="hook").hook.notes
    return True
