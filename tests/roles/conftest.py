import os
import sys
from pathlib import Path

import pytest

from tests.support.commands import write
from tests.support.service import served
from tests.support.team import Team, admin_of

SETTINGS = """
budget_max: {steps: 5000}
prices: {house-model: {input: 10, output: 10}}
"""
POLICY = """
rules:
  - {rule_id: DEPLOY, message: a deploy, verdict: REQUIRE_APPROVAL, when: {field: context.tool, equals: deploy}}
  - {rule_id: FROZEN, message: a freeze, verdict: BLOCK, when: {field: run.labels.team, equals: frozen}}
"""


@pytest.fixture(scope="package")
def admin(tmp_path_factory):
    """Of one server for all these tests, with a project and a home apart from theirs."""
    folder = tmp_path_factory.mktemp("server")
    write(folder / ".runtab/settings.yaml", SETTINGS)
    write(folder / ".runtab/policy.yaml", POLICY)
    environment = {"HOME": str(tmp_path_factory.mktemp("home")), "PATH": str(Path(sys.executable).parent)}
    environment["RUNTAB_RESIDENT"] = "0"
    environment |= {name: os.environ[name] for name in os.environ.keys() & {"PYTHONPATH"}}
    before = Path.cwd()
    os.chdir(folder)
    with served(str(folder / "served.db"), env=environment) as service:
        first = admin_of(service)
        os.chdir(before)
        yield first


@pytest.fixture
def team(admin):
    return Team(admin)
