import json
from hashlib import sha256


def rehashed(events):
    """What a forger who knows the format would write: every seq and every hash is in order."""
    prev, lines = "0" * 64, []
    for seq, event in enumerate(events, 1):
        fields = {key: value for key, value in event.items() if key != "hash"} | {"seq": seq, "prev": prev}
        body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
        prev = sha256(body).hexdigest()
        lines.append(body[:-1] + b',"hash":"%b"}' % prev.encode())
    return lines


def parsed(lines):
    return [json.loads(line) for line in lines]
