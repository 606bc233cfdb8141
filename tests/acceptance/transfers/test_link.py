"""An export's link, on the real page."""

from agentctl.web.app import build
from tests.acceptance.clients.drivers import Visitor, bare_dsn, serve
from tests.harness import ok


def test_the_person_downloads_until_an_approver_revokes(people):
    bot, password = people.bot(more='[agents.other]\nperson = "bob"'), people.server.password
    export = ok(bot.export_csv("""SELECT full_name AS "<b>" FROM member"""))
    link = export["link"]
    with serve(lambda site: build(bare_dsn(people), site)) as site, Visitor(site) as visitor:
        assert visitor.get(f"{link}.csv").url.path == "/sign-in"
        assert visitor.sign_in("sam", password).status_code == 403
        assert visitor.sign_in("bob", password).url.path == "/exports"
        assert [visitor.get(link + ending).status_code for ending in ("", ".csv")] == [404, 404]

        page = visitor.sign_in("alice", password, next=link).text
        assert "Export of 2 rows" in page and "&lt;b&gt;" in page and "<b>&#34;" not in page
        download = visitor.get(f"{link}.csv")
        assert download.content == "<b>\nAda\nBo\n".encode("utf-8-sig")
        assert download.headers["content-disposition"].startswith("attachment")
        assert visitor.get(f"{link}.xlsx").content.startswith(b"PK")
        assert visitor.get(f"{link}.html").status_code == 404
        assert [visitor.get(path).status_code for path in ("/usage", "/changes")] == [403, 403]
        assert people.usage("tool").count(("download_export",)) == 2

        revoke = f"/exports/{export['export_id']}/revoke"
        assert revoke in visitor.sign_in("carol", password, next="/exports").text
        assert revoke not in visitor.submit(revoke).text
        gone = visitor.get(f"{link}.csv")
        assert gone.status_code == 404 and "revoked" in gone.text
