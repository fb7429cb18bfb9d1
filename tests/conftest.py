import os
import sys
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ledger import Ledger
from tests.support.clock import Clock
from tests.support.postgres import Server
from tests.support.quick import is_quick
from tests.support.service import served

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="about a minute's worth: see tests/support/quick.py")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """No test starts in the last five minutes of a UTC day: on the real clock, its caps could reset halfway."""
    while (left := -time.time() % 86_400) < 300:
        time.sleep(left)


@pytest.fixture
def tmp_path(tmp_path):
    """With no `.git` or `.runtab` above it, which runtab would take for every test's project."""
    if not strays_above(tmp_path):
        yield tmp_path
        return
    roots = (Path(root) for root in (tempfile.gettempdir(), "/var/tmp", "/tmp", "/dev/shm") if os.access(root, os.W_OK))
    root = next((root for root in roots if not strays_above(root)), None)
    if root is None:
        pytest.exit(f"remove {strays_above(tmp_path)[0]}, or give --basetemp a folder that is in no project")
    with tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


def strays_above(path):
    folders = path.resolve(), *path.resolve().parents
    return [folder / name for folder in folders for name in (".git", ".runtab") if os.path.exists(folder / name)]


SCRUBBED = (
    "ACTIONS_ID_TOKEN_",
    *("RUNTAB_", "XDG_", "PG", "CLAUDE", "CODEX_", "GEMINI_", "ANTHROPIC_", "OPENAI_"),
    *("AWS_", "AZURE_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_", "CLOUD_ML_", "VERTEX_"),
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Every test runs in an empty project with an empty home, and finds this environment's `runtab`."""
    for name in list(os.environ):
        if name.startswith(SCRUBBED):
            monkeypatch.delenv(name)
    for folder in ("home", "project"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("RUNTAB_RESIDENT", "0")  # no test leaves a process behind
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # no library asks a metadata service who we are
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("BOTO_CONFIG", os.devnull)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "home" / ".claude"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture
def own_server(monkeypatch):
    """For a test that crashes it. Recovery syncs every database's files, which takes long on the shared server."""
    with Server() as running:
        monkeypatch.setenv("RUNTAB_STORE", running.new_database())
        yield running


@pytest.fixture
def sqlite_store(project, monkeypatch):
    monkeypatch.setenv("RUNTAB_STORE", str(project / "ledger.db"))
    return str(project / "ledger.db")


@pytest.fixture
def postgres_store(server, monkeypatch):
    url = server.new_database()
    monkeypatch.setenv("RUNTAB_STORE", url)
    return url


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """A test that asks for this runs on both back ends. It is also in RUNTAB_STORE."""
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def ledger(request, clock):
    """On the test's store, if it has one, and on a clock that moves only when told to."""
    for name in {"store", "sqlite_store", "postgres_store"}.intersection(request.fixturenames):
        request.getfixturevalue(name)
    with Ledger(clock=clock) as opened:
        yield opened


@pytest.fixture
def service(project):
    """A server on a SQLite file, with the project's settings. `service.token(name, role, **options)` gives a secret."""
    with served(str(project / "served.db")) as running:
        yield running
