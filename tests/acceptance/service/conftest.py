"""One database for each kind of install, with `agentctl serve` running on it."""

import contextlib
import functools

import pytest

from devtools.server import Server
from tests.acceptance.messages.conftest import gateway  # noqa: F401
from tests.acceptance.service.deployment import Deployment
from tests.harness import ROLES


@pytest.fixture(scope="package")
def deployments():
    """On a server of their own, since these tests change roles' passwords and pg_hba.conf."""
    with Server(log_connections="on") as server, contextlib.ExitStack() as stack:
        server.add_role(*ROLES)
        server.execute(f"CREATE ROLE host_admin LOGIN CREATEROLE CREATEDB PASSWORD '{server.password}'")
        server.execute("GRANT alice TO host_admin WITH ADMIN OPTION")
        yield functools.cache(lambda kind: stack.enter_context(contextlib.closing(Deployment(server, kind))))
        assert not server.crashed()


@pytest.fixture(params=["database", "service"])
def shop(request, deployments):
    return deployments(request.param).tidied()


@pytest.fixture
def service_shop(deployments):
    return deployments("service").tidied()


@pytest.fixture
def database_shop(deployments):
    return deployments("database").tidied()


@pytest.fixture(autouse=True)
def no_real_services(monkeypatch):
    for name in ("SMTP_URL", "SMS_URL", "SERVICE"):
        monkeypatch.delenv(f"COUNTERSIGN_{name}", raising=False)
