import pytest

from tests.support.messages_api import MessagesApi
from tests.support.needs import program


@pytest.fixture
def api():
    program("claude")
    with MessagesApi() as serving:
        yield serving
