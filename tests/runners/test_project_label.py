from decimal import Decimal
from pathlib import Path

import pytest

from ledger.rules.budget.commands import Start
from ledger.runners.new_run import with_project_label
from tests.support.commands import write


@pytest.mark.parametrize(
    ("folder", "labels"),
    [("/src/shop", {"project": "shop"}), ("/src/caf\udce9\n", {"project": r"caf\udce9\n"}), ("/", {}), ("/ ", {})],
)
def test_a_root_is_labelled_with_its_folders_name(folder, labels):
    assert with_project_label(Start(run="r"), Path(folder, ".runtab")).label == labels


def test_the_other_options_are_kept(project):
    start = with_project_label(Start(run="r", cost="2.50", label={"team": "a"}), project / ".runtab")
    assert start == Start(run="r", cost=Decimal("2.50"), label={"project": "project", "team": "a"})


def test_a_child_and_a_project_that_is_named_already_are_left_alone(project):
    for start in Start(run="r", parent="p"), Start(run="r", label={"project": "mine"}):
        assert with_project_label(start, project / ".runtab") == start
    write(".runtab/settings.yaml", "labels: {project: shop}")
    assert with_project_label(Start(run="r"), project / ".runtab").label == {}
