"""Starts the resident process for the hooks that follow."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ledger.common.errors import RuntabError
from ledger.config.settings import load_settings
from ledger.runners.hook.resident import address
from ledger.system.environment import project_folder


def is_wanted() -> bool:
    """By the settings of the project in the current folder."""
    try:
        return load_settings(project_folder(Path.cwd()), only="hook").hook.resident
    except RuntabError:
        return False


def start() -> None:
    """The hook makes the socket. So of many hooks one starts a process, and calls queue until that is ready."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        if not is_wanted():
            return
        os.makedirs(address.folder(), mode=0o700, exist_ok=True)
        name = address.name()
        with address.InFolder():
            _remove_if_dead(name)
            listener.bind(name)
            listener.listen(socket.SOMAXCONN)
            os.chmod(name, 0o600)
            path, inode = os.path.abspath(name), os.stat(name).st_ino
        process = subprocess.Popen(
            # With -P, a `ledger` folder in the user's project is not taken for ours.
            [
                sys.executable,
                "-P",
                "-m",
                "ledger.runners.hook.resident.server",
                str(listener.fileno()),
                path,
                str(inode),
            ],
            stdin=subprocess.DEVNULL,  # Claude Code waits until the hook's pipes are closed
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        Path(f"{path}.pid").write_text(f"{process.pid}\n")


def _remove_if_dead(name: str) -> None:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(name)
        except ConnectionRefusedError:
            os.unlink(name)
