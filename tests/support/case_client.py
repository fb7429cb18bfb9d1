"""A program that sends the requests of a gateway case, and prints the status and text of each answer."""

import json
import os
import sys
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path

BASE_URLS = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL", "gemini": "GOOGLE_GEMINI_BASE_URL"}
KEYS = {api: f"{api.upper()}_API_KEY" for api in BASE_URLS}


def _ask(place, call):
    body = json.dumps(call["request"]).replace("@PAD@", "word " * call.get("pad", 0)).encode()
    headers = {"x-api-key": os.environ[KEYS[call["api"]]], "x-call": str(place), "content-type": "application/json"}
    request = urllib.request.Request(os.environ[BASE_URLS[call["api"]]] + call["path"], body, headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except HTTPException:
        return None, ""


if __name__ == "__main__":
    for place, call in enumerate(json.loads(Path(sys.argv[1]).read_text())):
        for _ in range(call.get("times", 1)):
            print(json.dumps(_ask(place, call)), flush=True)
