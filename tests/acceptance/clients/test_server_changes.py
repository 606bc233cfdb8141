"""Restarts and changes of pg_hba.conf, which need a server of their own."""

import pytest

from agentctl.mcp.http import Gateway
from agentctl.web.app import build
from devtools.server import Server
from tests.acceptance.clients.drivers import Visitor, bare_dsn, connect, over_http, over_stdio, serve, token
from tests.acceptance.clients.test_mcp_access import knock
from tests.harness import ROLES, Database, ok, refused, wait_until


@pytest.fixture(scope="module")
def own():
    with Server() as server:
        server.add_role(*ROLES)
        with Database(server).install() as db:
            url = db.bot().dsn
            with serve(lambda _: Gateway(bare_dsn(db))) as mcp, serve(lambda site: build(bare_dsn(db), site)) as web:
                yield server, url, f"{mcp.url}/mcp", web


def test_an_outage_is_reported_as_one_and_the_next_call_after_it_works(own):
    server, url, gateway, web = own
    with connect(over_stdio(url)) as local, connect(over_http(gateway, token(url))) as remote, Visitor(web) as carol:
        carol.sign_in("carol", server.password)
        server.restart()
        assert ok(local.call("run_sql", sql="SELECT 1"))["rows"] == [[1]]
        assert ok(remote.call("run_sql", sql="SELECT 1"))["rows"] == [[1]]
        assert carol.get("/changes").url.path == "/sign-in"

        server._server.terminate()
        assert "Nothing was sent" in refused(local.call("whoami"), "unavailable")["message"]
        assert knock(gateway, token(url)).status_code == 503
        assert "does not answer" in carol.sign_in("carol", server.password).text
        server._server.start()
        ok(local.call("whoami"))


def test_where_postgresql_checks_no_password_nobody_gets_in(own):
    server, url, gateway, web = own
    (server.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 trust\nlocal all all trust\n")
    server.execute("SELECT pg_reload_conf()")
    wait_until(lambda: server.program("psql", "-w", "-c", "", url.replace(token(url), "sam:anything")).returncode == 0)
    login = token(url).split(":")[0]
    assert knock(gateway, f"{login}:anything").status_code == 401
    with Visitor(web) as visitor:
        assert "did not check the password" in visitor.sign_in("carol", "anything").text
        assert visitor.get("/changes").url.path == "/sign-in"
