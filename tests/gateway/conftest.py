import pytest

from tests.support.providers import Providers


@pytest.fixture
def providers():
    with Providers() as running:
        yield running
