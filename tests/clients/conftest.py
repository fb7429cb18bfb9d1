import pytest


@pytest.fixture
def act_as(service, monkeypatch):
    """From then on, runtab goes through the service with a new token."""

    def act_as(name, role=None, **options):
        secret = service.token(name, role or name, **options)
        monkeypatch.setenv("RUNTAB_STORE", service.url)
        monkeypatch.setenv("RUNTAB_TOKEN", secret)
        return secret

    return act_as
