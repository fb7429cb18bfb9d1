"""Lines of Codex CLI's transcripts, and of Gemini CLI's."""

from decimal import Decimal

from tests.support.transcripts import WHEN, session


def line(kind, at=WHEN, **payload):
    return {"timestamp": at, "type": kind, "payload": payload}


def usage(units):
    return {"input_tokens": units * 100_000, "output_tokens": 0}


def count(last, total, at="2026-12-01T22:05:00.000Z"):
    info = {"last_token_usage": usage(last), "total_token_usage": usage(total)}
    return line("event_msg", at, type="token_count", info=info)


HEADER = {"sessionId": "g", "projectHash": "p", "startTime": WHEN}


def message(message_id, **more):
    tokens = {"input": 10_000, "output": 0}
    return {
        "id": message_id,
        "type": "gemini",
        "timestamp": WHEN,
        "model": "gemini-2.5-flash",
        "tokens": tokens,
        **more,
    }


UNIT = Decimal("0.25")  # 100,000 input tokens of gpt-5.4


def rollout(thread, *lines, day="01", **meta):
    path = f"codex/sessions/2026/12/{day}/rollout-{thread}.jsonl"
    return session(line("session_meta", id=thread, **meta), line("turn_context", model="gpt-5.4"), *lines, path=path)
