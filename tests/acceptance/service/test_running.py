"""`agentctl serve` as a process: its jobs, its certificate, and its end."""

import datetime
import ipaddress
import socket
import ssl

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.acceptance.clients.drivers import price, run
from tests.acceptance.service.deployment import authorization
from tests.acceptance.service.test_tools import propose
from tests.harness import in_background, ok, wait_until
from tests.integration.messages.support import PHONE, delivery


def test_killing_one_of_two_in_mid_commit_loses_nothing(shop):
    """The commit has changed the row, and waits to write its record, when the process dies."""
    db, blocker = shop.db, shop.db.another(shop.db)
    with shop.another() as doomed:
        pending_id = propose(shop, shop.clerk)["pending_id"]
        ok(doomed.call(shop.clerk, "whoami"))
        with blocker.connection.transaction():
            blocker.execute("LOCK countersign.commits IN SHARE MODE")
            confirming = in_background(doomed.call, shop.clerk, "confirm_write", pending_id=pending_id)
            wait_until(lambda: db.value(_WAITING_WITH_THE_ROW))
            doomed.process.kill()
            with pytest.raises(httpx2.TransportError):
                confirming.result()
        change = ok(shop.served.call(shop.clerk, "confirm_write", pending_id=pending_id))
    assert price(db) == "8.40"
    assert db.value("SELECT count(*) FROM countersign.commits WHERE proposal_id = %s", pending_id) == 1
    assert db.usage("tool").count(("confirm_write",)) == 2
    ok(shop.served.call(shop.clerk, "undo_write", undo_id=change["undo_id"]))
    assert price(db) == "8.00"


_WAITING_WITH_THE_ROW = """
SELECT count(*) FROM pg_locks waits JOIN pg_locks holds USING (pid)
WHERE NOT waits.granted AND holds.relation = 'item'::regclass AND holds.mode = 'RowExclusiveLock'"""


def test_it_runs_the_jobs_speaks_https_and_stops_cleanly(service_shop, gateway, tmp_path):
    shop, certificate = service_shop, _self_signed(tmp_path / "both.pem")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    message = ok(shop.served.call(shop.clerk, "draft_message", channel="sms", recipient=PHONE, body="Tea is ready."))
    ok(shop.served.call(shop.clerk, "confirm_send", message_id=message["message_id"]))
    options = ("--tls-cert", certificate, "--port", port, "--public-url", f"https://127.0.0.1:{port}")
    with shop.another(
        *options, "--sms-url", gateway.url, verify=ssl.create_default_context(cafile=certificate)
    ) as served:
        wait_until(lambda: delivery(shop.db, message["message_id"]) == "sent")
        assert [post["to"] for post in gateway.posts] == [PHONE]
        export = (shop.urls["clerk"], "export", "SELECT 1", "--service", served.url)
        assert "is not trusted" in str(run(*export).exception)
        assert run(*export, env={"SSL_CERT_FILE": str(certificate)}).exit_code == 0
        # With a public address, the metrics take a login.
        readers = (None, shop.clerk, shop.dana)
        assert [served.http.get("/metrics", headers=authorization(who)).status_code for who in readers] == [
            401,
            403,
            200,
        ]
        served.http.close()
        served.process.terminate()
        assert served.process.wait(20) == 0 and served.events("stopped")
    assert shop.db.value("SELECT countersign.service()")["url"] == shop.served.url


def test_with_no_login_of_its_own_it_serves_and_says_that_it_runs_no_jobs(database_shop):
    shop = database_shop
    assert shop.served.events("started") and not shop.served.events("no jobs")
    with shop.another(dsn=shop.dsn("dana")) as served:
        ok(served.call(shop.clerk, "whoami"))
        assert len(served.events("no jobs")) == 1
        assert "waiting_proposals" not in served.http.get("/metrics").text


def test_health_and_calls_report_an_outage_and_recover(service_shop):
    shop = service_shop
    role = shop.serve_dsn.removeprefix("postgresql://").partition(":")[0]
    shop.db.execute(f"ALTER ROLE {role} NOLOGIN")
    try:
        shop.db.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s", role)
        response = shop.served.post(shop.clerk, "whoami", "{}")
        assert response.status_code == 503 and role not in response.text
        wait_until(lambda: shop.served.http.get("/health").status_code == 503)
    finally:
        shop.db.execute(f"ALTER ROLE {role} LOGIN")
    ok(shop.served.call(shop.clerk, "whoami"))


def test_options_that_cannot_work_are_refused_at_the_start(database_shop, tmp_path):
    dsn, certificate = database_shop.serve_dsn, str(_self_signed(tmp_path / "both.pem"))
    other_key = str(_self_signed(tmp_path / "other.pem"))
    for options, cause in [
        (["--tls-cert", certificate, "--tls-key", other_key], "can't be used"),
        (["--tls-cert", certificate, "--host", "0.0.0.0"], "by which name"),
        (["--tls-cert", certificate, "--public-url", "http://localhost"], "https://"),
        (["--host", "0.0.0.0"], "does not encrypt"),
    ]:
        assert cause in str(run(dsn, "serve", "--port", "0", *options).exception)
    assert run(dsn, "serve", "--tls-key", other_key).exit_code == 2
    assert "password" in str(run(dsn.replace(database_shop.server.password, "wrong"), "serve", "--port", "0").exception)


def _self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    path.write_bytes(
        builder.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path
