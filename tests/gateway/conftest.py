import pytest

from tests.support.clouds import Clouds
from tests.support.gateway import gateway_before
from tests.support.providers import Providers


@pytest.fixture
def providers():
    with Providers() as running:
        yield running


@pytest.fixture
def clouds():
    with Clouds() as running:
        yield running


@pytest.fixture
def gateway(providers, sqlite_store):
    """A real server on the test's store. `gateway.call(gateway.key_for(run), messages())` goes on to `providers`."""
    with gateway_before(providers, sqlite_store) as running:
        yield running
