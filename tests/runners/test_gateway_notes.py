"""How the gateway of `exec` keeps the notes of each conversation in their places."""

import asyncio
import json

import pytest

from ledger.agents.gemini.command import GeminiCommand
from ledger.runners.exec.gateway_notes import GatewayNotes

GEMINI = "/gemini/v1beta/models/gemini-2.5-pro:streamGenerateContent"


@pytest.fixture
def notes():
    told = set()

    def once_each(*who):
        is_new = who not in told
        told.add(who)
        return ("for a subagent" if who[1] else "for the agent") if is_new else None

    return GatewayNotes(GeminiCommand.note_format, once_each)


def passed_on(notes, body, path=GEMINI):
    parts = [{"type": "http.request", "body": body[:5], "more_body": True}, {"type": "http.request", "body": body[5:]}]

    async def receive():
        return parts.pop(0)

    async def read():
        again, sent = await notes.added({"path": path, "headers": []}, receive), []
        while not sent or sent[-1].get("more_body"):
            sent.append(await again())
        return b"".join(part["body"] for part in sent)

    return asyncio.run(read())


def turns(notes, *texts, instructions="main"):
    request = {"systemInstruction": instructions, "contents": [{"parts": [{"text": text}]} for text in texts]}
    return [turn["parts"][0]["text"] for turn in json.loads(passed_on(notes, json.dumps(request).encode()))["contents"]]


def test_a_note_keeps_its_place_through_retries_and_a_subagent_has_its_own(notes):
    assert turns(notes, "go") == turns(notes, "go") == ["go", "for the agent"]
    assert turns(notes, "look", instructions="other") == ["look", "for a subagent"]
    assert turns(notes, "go", "more", instructions="changed") == ["go", "for the agent", "more"]


def test_a_compacted_conversation_is_told_again(notes):
    turns(notes, "go")
    assert turns(notes, "summary") == ["summary", "for the agent"]
    assert turns(notes, "summary", "more") == ["summary", "for the agent", "more"]


@pytest.mark.parametrize("body", [b"not JSON at all", b'{"contents": []}', b'{"contents": "text"}', b'{"other": 1}'])
def test_a_request_with_no_conversation_passes_as_it_is(notes, body):
    assert passed_on(notes, body) == body
