"""A tool in a request to either of OpenAI's APIs."""

from msgspec import Struct

OWN_TOOLS = "function", "custom", "namespace"  # that the request defines, and its sender runs


class Tool(Struct):
    type: str = "function"
