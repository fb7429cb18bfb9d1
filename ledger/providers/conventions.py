"""Where each provider takes its key, and the shape of its errors."""

import msgspec

KEY_HEADERS = {"anthropic": "x-api-key", "openai": "authorization", "gemini": "x-goog-api-key"}

# By status: Anthropic's type, OpenAI's, and Google's.
_KINDS = {
    400: ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "authentication_error", "UNAUTHENTICATED"),
    402: ("billing_error", "insufficient_quota", "FAILED_PRECONDITION"),
    403: ("permission_error", "permission_error", "PERMISSION_DENIED"),
    404: ("not_found_error", "invalid_request_error", "NOT_FOUND"),
    413: ("request_too_large", "invalid_request_error", "INVALID_ARGUMENT"),
    500: ("api_error", "server_error", "UNAVAILABLE"),
    504: ("timeout_error", "server_error", "DEADLINE_EXCEEDED"),
}


def key_header(provider: str, key: str) -> tuple[str, str]:
    return KEY_HEADERS[provider], f"Bearer {key}" if provider == "openai" else key


def error_body(provider: str, status: int, message: str) -> bytes:
    anthropic, openai, google = _KINDS.get(status) or _KINDS[400 if status < 500 else 500]
    shapes = {
        "anthropic": {"type": "error", "error": {"type": anthropic, "message": message}},
        "openai": {"error": {"message": message, "type": openai, "param": None, "code": openai}},
        "gemini": {"error": {"code": status, "message": message, "status": google}},
    }
    return msgspec.json.encode(shapes[provider])
