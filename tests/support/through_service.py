"""`python -m` this in place of `runtab`: it serves RUNTAB_STORE, and runs the command through that as an admin.

Only the server has this folder's settings and policy. The client gets a copy of the other files.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from uuid import uuid4

from tests.support.service import served

with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(".", folder, ignore=shutil.ignore_patterns(".runtab", "config", "ledger.db*"), dirs_exist_ok=True)
    with served(os.environ["RUNTAB_STORE"], stdin=subprocess.DEVNULL) as service:
        ours = {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token(uuid4().hex, "admin")}
        env = os.environ | ours | {"XDG_CONFIG_HOME": folder}
        sys.exit(subprocess.run(["runtab", *sys.argv[1:]], cwd=folder, env=env).returncode)
