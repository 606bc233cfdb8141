"""One database for each kind of install, with `agentctl serve` running on it."""

import pytest

from tests.acceptance.service.deployment import Deployment


@pytest.fixture(scope="package")
def deployments(server):
    made = {}

    def get(kind):
        if kind not in made:
            made[kind] = Deployment(server, kind)
        return made[kind]

    yield get
    for deployment in made.values():
        deployment.close()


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
