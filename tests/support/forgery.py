import json
from hashlib import sha256

from tests.support.raw import drop_the_guards, sql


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


def rewrite(store, tree, change):
    """Give a tree the events that an earlier release, which checked less, would have stored."""
    drop_the_guards(store)
    where = f"WHERE originator_id = 'tree:{tree}'"
    lines = [line for (line,) in sql(store, f"SELECT state FROM runtab_events {where} ORDER BY originator_version")]
    events = parsed(change(line.decode()) for line in lines)
    assert events != parsed(lines)
    for seq, line in enumerate(rehashed(events), 1):
        sql(store, f"UPDATE runtab_events SET state = ? {where} AND originator_version = ?", line, seq)
