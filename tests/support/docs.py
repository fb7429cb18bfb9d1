import re

from tests.support.needs import ROOT


def blocks(page, language=r"\w*"):
    """The fenced blocks of a docs page, so that a test can run what the reader is shown."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [text for written_in, text in found if re.fullmatch(language, written_in)]


def block(page, containing):
    (found,) = (text for text in blocks(page) if containing in text)
    return found
