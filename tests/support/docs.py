import re

from tests.support.needs import ROOT


def block(page, containing):
    """The one fenced block of a docs page that has this text, so that a test can run what the reader is shown."""
    blocks = re.findall(r"^```\w*\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    (found,) = (text for text in blocks if containing in text)
    return found
