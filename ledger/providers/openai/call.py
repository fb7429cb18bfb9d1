"""What OpenAI's Chat Completions and Responses have in common."""

from ledger.providers.call import ModelCall
from ledger.providers.service_tiers import tier_of

IMAGE = 12_000
LARGE_IMAGE = 50_000  # at its original size, or as gpt-4o-mini counts one


class OpenAiCall(ModelCall):
    def read(self) -> None:
        self.model, self.streams = self.named_model(), self.fields.get("stream", bool, False)
        asked = self.fields.get("service_tier", str, "auto")
        self.tier, self.default_tier = tier_of(asked), "priority" if asked == "auto" else ""
        self.one_hour_cache = self.fields.mentions(None, b'"12h"')  # its rate is kept in the same place

    def allow_for_image(self, url: object, detail: object) -> None:
        tokens = LARGE_IMAGE if detail == "original" or "4o-mini" in self.model else IMAGE
        self.allow_for_attachment("image", _inline(url)[1], tokens)

    def allow_for_file(self, data: object) -> None:
        media_type, inline = _inline(data)
        if media_type == "application/pdf":
            self.allow_for_attachment(media_type, inline)
        else:  # it is stored elsewhere, or may be compressed
            self.allow_for_unseen_input()


def _inline(url: object) -> tuple[str, str | None]:
    """The media type and the base64 of a data URL."""
    if not isinstance(url, str) or not url.startswith("data:"):
        return "", None
    head, _, data = url.partition(",")
    return head.removeprefix("data:").partition(";")[0], data
