"""Claude on Bedrock. InvokeModel takes the body of the Messages API, with the model and the streaming in the path."""

import re
from base64 import b64encode

from ledger.common.errors import InvalidInput
from ledger.providers.aws.event_stream import EventStreamMeter
from ledger.providers.aws.mantle import MantleMessages
from ledger.providers.call import Counting, checked_name

_CLAUDE = re.compile(r"(?:^|[/.])(anthropic\.claude[\w.:-]*)$")


class Invoke(MantleMessages):
    meter_kind = EventStreamMeter
    count_field = "inputTokens"

    def read(self) -> None:
        super().read()
        self.streams = self.path.endswith("-stream")

    def named_model(self) -> str:
        model = checked_name(self.path.removeprefix("/model/").rpartition("/")[0])
        # Another maker's model takes another body, and would not heed the cap.
        if not (_CLAUDE.search(model) or ":application-inference-profile/" in model):
            raise InvalidInput("on Bedrock's InvokeModel, runtab's gateway serves only Claude")
        return model

    def counting(self) -> Counting | None:  # type: ignore[override]
        """The route takes the model's own id, and no profile's."""
        if not (found := _CLAUDE.search(self.model)):
            return None
        body = b'{"input":{"invokeModel":{"body":"%b"}}}' % b64encode(self.fields.text)
        return Counting(f"/model/{found[1]}/count-tokens", "", body)
