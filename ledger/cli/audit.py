"""`replay`, `export`, `import`, `migrate`, `keygen` and `checkpoint`."""

import os
from collections.abc import Collection, Iterator, Mapping
from decimal import localcontext
from pathlib import Path
from typing import BinaryIO

import click

from ledger.audit import signed_note
from ledger.audit.access_replay import off_the_record, tokens_as_of
from ledger.audit.bundle import bundled_histories, export, trees_with_run
from ledger.audit.chain import ChainHead
from ledger.audit.checkpoint import LARGEST_CHECKPOINT, checkpoint_text, marks_in
from ledger.audit.parallel import replay_log
from ledger.audit.replay import Audit, replay
from ledger.cli.common import (
    EXISTING_FILE,
    FILE,
    command,
    emit,
    open_client,
    output_file,
    progress,
    reply,
    wants_json,
)
from ledger.client.client import Client
from ledger.common.errors import InvalidInput, NoLedger, Refused
from ledger.common.money import EXACT
from ledger.rules.access.events import ACCESS
from ledger.store.database import FORMAT
from ledger.store.log import StoredLog, only_trees
from ledger.store.tokens import all_tokens
from ledger.system.files import read_text
from ledger.views.descriptions import counted
from ledger.views.interventions import Intervention
from ledger.views.token_changes import TokenChange
from ledger.views.who import who_text

MOST_NAMED = 10
MOST_INTERVENTIONS = 50
_LARGEST_KEY = 4096


@command("replay")
@click.argument("run", required=False)
@click.option("--bundle", type=EXISTING_FILE, help="Check this exported file, with no store.")
@click.option("--checkpoint", type=EXISTING_FILE, help="Also prove that the history extends this signed checkpoint.")
@click.option("--verifier", metavar="KEY", help="The verifier key that keygen printed.")
def replay_command(run: str | None, bundle: Path | None, checkpoint: Path | None, verifier: str | None) -> None:
    """Check every hash, decide every command again, and compare. Exits 1 on any finding."""
    if verifier == "":
        raise InvalidInput("--verifier is empty; give the verifier key that keygen printed")
    if (checkpoint is None) != (verifier is None):
        raise InvalidInput("give --checkpoint and --verifier together")
    marks = None
    if checkpoint and verifier:
        marks = marks_in(signed_note.open_note(read_text(checkpoint, LARGEST_CHECKPOINT), verifier))
    try:
        audit = _replay_bundle(bundle, run, marks) if bundle else _replay_store(run, marks)
    except (Refused, NoLedger):
        if run and not bundle and os.path.isfile(run):
            raise Refused(f"{run!r} is a file, not a run; check an exported file with --bundle") from None
        raise
    if marks is not None and not audit.findings and not audit.matched:
        raise Refused("the history is self-consistent, but the checkpoint is about none of it")
    answer = {
        "ok": not audit.findings,
        "shown": "nothing" if audit.findings else "matches-checkpoint" if audit.matched else "self-consistent",
        "trees": audit.trees,
        "events": audit.events,
        "findings": [finding._asdict() for finding in audit.findings],
        "matched": audit.matched,
        "taken_as_stated": audit.stated,
        "interventions": [made.as_json() for made in audit.interventions],
        "token_changes": [change.as_json() for change in audit.token_changes],
    }
    reply(answer, _verdict(audit))
    click.get_current_context().exit(1 if audit.findings else 0)


def _replay_store(run: str | None, marks: Mapping[str, ChainHead] | None) -> Audit:
    client = open_client()
    # A root is found by its own events, so that a lost or altered index hides nothing.
    is_root = run and (run in (marks or ()) or client.log.row(run))
    trees = {run: None} if run and is_root else _heads(client, run)
    working = tokens_as_of(client.log, trees.get(ACCESS), client.now())
    with progress("Replaying", lambda: client.log.count(trees)) as tick:
        audit = replay_log(client.log, trees, _only(marks, trees if run else None), tick)
    return audit._replace(findings=audit.findings or off_the_record(working, audit.tokens, trees.get(ACCESS) or 0))


def _heads(client: Client, run: str | None) -> Mapping[str, int | None]:
    return {client.root_of(run): None} if run else client.log.heads()


def _replay_bundle(bundle: Path, run: str | None, marks: Mapping[str, ChainHead] | None) -> Audit:
    trees = ({run} if run in (marks or ()) else trees_with_run(bundle, run)) if run else None
    with open(bundle, "rb") as file, progress("Replaying", lambda: _count_lines(bundle)) as tick:
        histories = (history for history in bundled_histories(file) if trees is None or history[0] in trees)
        return replay(histories, _only(marks, trees), tick)


def _count_lines(path: Path) -> int:
    if not path.is_file():  # a pipe can be read only once
        return 0
    with open(path, "rb") as file:
        return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1024**2), b""))


def _only(marks: Mapping[str, ChainHead] | None, trees: Collection[str] | None) -> dict[str, ChainHead]:
    return {name: mark for name, mark in (marks or {}).items() if trees is None or name in trees}


def _verdict(audit: Audit) -> Iterator[str]:
    scope = f"{counted(audit.events, 'event')} in {counted(audit.trees, 'run tree')}"
    if audit.findings:
        yield from (f"{run} seq {seq}: {problem}" for run, seq, problem in audit.findings)
        yield f"FAILED: {counted(len(audit.findings), 'finding')} in {scope}."
        return
    yield f"Replayed {scope}: every hash holds, and every decision is the one that the rules give."
    yield from _interventions(audit.interventions)
    yield from _token_changes(audit.token_changes)
    if audit.stated:
        yield f"Took {counted(audit.stated, 'figure')} as stated: the proof is in histories that were not replayed."
    if not audit.matched:
        yield "Self-consistent only: a cut-off tail, a deleted run or a whole rewrite shows only against a checkpoint."
        return
    yield "Matches the signed checkpoint:"
    for name, seq in list(audit.matched.items())[:MOST_NAMED]:
        yield f"  {name.strip()} up to seq {seq} of {audit.heads[name].seq}"
    if len(audit.matched) > MOST_NAMED:
        yield f"  and {len(audit.matched) - MOST_NAMED:,} more, which --json lists"
    if later := audit.events - sum(audit.matched.values()):
        yield f"Self-consistent only: {counted(later, 'event')} that the checkpoint does not cover."


def _interventions(made: list[Intervention]) -> Iterator[str]:
    """The latest, and before all others those that agents made."""
    shown = sorted(made, key=lambda each: (each.who.inside_agent, each.at), reverse=True)[:MOST_INTERVENTIONS]
    if shown:
        yield "Raises, corrections, approvals, and changes to policies and caps:"
    for run, seq, at, _, what, who in shown:
        yield f"  {at.astimezone():%Y-%m-%d %H:%M:%S}  {run or 'caps'} seq {seq}, by {who_text(*who)}: {what}"
    if len(made) > len(shown):
        yield f"  and {len(made) - len(shown):,} more, which --json lists"


def _token_changes(changes: list[TokenChange]) -> Iterator[str]:
    shown = [each for each in reversed(changes) if not each.routine][:MOST_INTERVENTIONS]
    if changes:
        yield "Changes to tokens:"
    for seq, at, change, token, what, _, who in shown:
        yield f"  {at.astimezone():%Y-%m-%d %H:%M:%S}  seq {seq}, by {who_text(*who)}: {change} {token} ({what})"
    if len(changes) > len(shown):
        yield f"  and {len(changes) - len(shown):,} more, which --json lists"


@command("export")
@click.argument("run", required=False)
@click.option("--all", "everything", is_flag=True, help="Every tree, the caps and the tokens: a backup.")
@click.option("--output", type=FILE, required=True, help="The bundle to write.")
def export_command(run: str | None, everything: bool, output: Path) -> None:
    """Write a tree's stored events, byte for byte, as a JSON Lines bundle."""
    if not everything:
        run = run or os.environ.get("RUNTAB_RUN")
    if bool(run) == everything:
        raise InvalidInput("name a run, or give --all")
    client = open_client()
    heads = _heads(client, run)
    trees = only_trees(heads)
    with output_file(output) as file:
        events = export(client.log, heads, file)
    answer = {"ok": True, "trees": len(trees), "events": events, "output": str(output)}
    reply(answer, [f"Wrote {counted(events, 'event')} of {counted(len(trees), 'run tree')} to {output}"])


@command("import")
@click.argument("file", type=EXISTING_FILE)
@click.option("--restore", is_flag=True, help="Also bring back the bundle's tokens. Only on the store itself.")
def import_command(file: Path, restore: bool) -> None:
    """Load a bundle. Loading it again adds only what is missing; a diverging history is refused."""
    client = open_client()
    with open(file, "rb") as bundle:
        trees, added = _restore(client, bundle) if restore else client.load(bundle)
    answer = {"ok": True, "trees": trees, "added": added}
    lines = [f"Added {counted(added, 'event')} from {counted(trees, 'run tree')}"]
    if restore:
        answer["tokens"] = tokens = len(all_tokens(_stored_log(client), client.now()))
        lines.append(f"The ledger has {counted(tokens, 'token')} in force; see `runtab token list`.")
    elif _has_tokens(file):
        lines.append("The bundle's tokens were left out. To restore a backup with them, give --restore.")
    reply(answer, lines)


def _restore(client: Client, bundle: BinaryIO) -> tuple[int, int]:
    from ledger.engine.bundles import import_bundle

    with localcontext(EXACT):
        return import_bundle(_stored_log(client), bundle, client.writer, client.now, restore=True)


def _has_tokens(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with open(path, "rb") as file:
        return next(iter(bundled_histories(file)))[0] == ACCESS


def _stored_log(client: Client) -> StoredLog:
    if not isinstance(log := client.log, StoredLog):
        raise InvalidInput("the store is a service; give --store the file or postgresql:// URL that it serves")
    return log


@command("migrate")
def migrate() -> None:
    """Bring a store up to this release's format. Any write does it too, but on PostgreSQL only the owner's."""
    from ledger.engine.tokens import adopt_tokens

    log = _stored_log(client := open_client())
    with log.write_lock(create=False):
        pass
    adopt_tokens(log, client.writer, client.now())
    reply({"ok": True, "format": FORMAT}, [f"{log.name} has format {FORMAT}."])


@command("keygen")
@click.option("--name", required=True, metavar="NAME", help="The signer's name, such as example.com/ledger.")
@click.option("--output", type=FILE, required=True, help="The key file to create, readable only by you.")
def keygen(name: str, output: Path) -> None:
    """Make a key for signing checkpoints, and print its verifier key."""
    private, verifier = signed_note.generate_key(name)
    if output.exists():
        raise Refused(f"{output} already exists, and a key is never overwritten; choose another name")
    with open(output, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(f"{private}\n")
    reply({"ok": True, "verifier": verifier}, [verifier])


@command("checkpoint")
@click.argument("run", required=False)
@click.option("--key-file", type=EXISTING_FILE, required=True, help="The file that keygen wrote.")
def checkpoint_command(run: str | None, key_file: Path) -> None:
    """Print a signed note of each tree's last seq and hash. Keep it where runners cannot write."""
    client = open_client()
    text = checkpoint_text(client.log, _heads(client, run), client.now())
    note = signed_note.sign(text, read_text(key_file, _LARGEST_KEY))
    if wants_json():
        emit({"ok": True, "checkpoint": note})
    else:
        print(note, end="", flush=True)  # exactly as signed


COMMANDS = [replay_command, export_command, import_command, migrate, keygen, checkpoint_command]
