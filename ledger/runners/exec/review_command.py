"""From `--review`'s command line to a command in which `exec` meters each agent as usual."""

import re
import shlex
import shutil

from ledger.agents.command import AgentCommand
from ledger.agents.registry import command_type
from ledger.common.errors import InvalidInput
from ledger.system.environment import own_program

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~#\[\n]|^\s*(\w+=|[!{]\s)")
_COMMAND = re.compile(
    r"(?:\s*(?:\w+=[^\s|&;()`]*|[!{]|if|then|elif|else|while|until|do|exec)[ \t])*[ \t]*([^|&;()`\n]*)"
)
_BUILT_IN = "exit", "exec", ".", ":", "eval", "command"


def review_argv(line: str, *, gateway: bool) -> list[str]:
    """A line of plain words runs as it is. Any other gets a shell, with an inner `exec` before each agent."""
    masked = _QUOTED.sub(_mask, line.strip())
    line = line.strip()
    if not line:
        raise InvalidInput("--review needs a command")
    if not _SHELL_SYNTAX.search(masked):
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise InvalidInput(f"--review: {str(error).lower()}") from None
        if words[0] not in _BUILT_IN or shutil.which(words[0]):
            return words
    inner = f"{shlex.quote(own_program())} exec --stage verify -- "
    for found in reversed(list(_COMMAND.finditer(masked))):
        if (agent := _agent_in(line[slice(*found.span(1))])).program:
            if gateway and not agent.heeds_base_url:  # only its own `exec --gateway` can point it there
                raise InvalidInput(
                    f"with --gateway, give --review as one {agent.program} command, with no pipe, $ or the like"
                )
            line = line[: found.start(1)] + inner + line[found.start(1) :]
    return ["/bin/sh", "-c", line]


def _mask(quoted: re.Match[str]) -> str:
    """As long as it was. Of what is quoted, only an expansion is left to see."""
    expands = quoted[0][0] == '"' and re.search(r"[$`]", quoted[0])
    return ("$" if expands else "_") * len(quoted[0])


def _agent_in(command: str) -> type[AgentCommand]:
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    return command_type(words) if words else AgentCommand
