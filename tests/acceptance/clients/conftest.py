import pytest

from agentctl.mcp.http import Gateway
from agentctl.web.app import build
from tests.acceptance.clients.drivers import Visitor, bare_dsn, serve


@pytest.fixture
def shelf(db):
    """The shared database, with a small table whose changes a trigger logs."""
    db.create(
        """CREATE TABLE item (id integer PRIMARY KEY, name text, price numeric, secret text DEFAULT 'classified');
           INSERT INTO item VALUES (1, 'Assam', 6.50), (2, 'Sencha', 8.00), (3, 'Rooibos', 5.20);
           CREATE TABLE journal (line text);
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
               'BEGIN INSERT INTO public.journal VALUES (TG_OP); RETURN NULL; END';
           CREATE TRIGGER item_journal AFTER UPDATE ON item FOR EACH ROW EXECUTE FUNCTION note()"""
    )
    return db


@pytest.fixture(scope="module")
def gateway(shared_database):
    """The address of an MCP server over HTTP."""
    with serve(lambda site: Gateway(bare_dsn(shared_database))) as site:
        yield f"{site.url}/mcp"


@pytest.fixture(scope="module")
def site(shared_database):
    """The review page. Its DSN is the superuser's, which must give no visitor anything."""
    with serve(lambda site: build(shared_database.dsn, site)) as site:
        yield site


@pytest.fixture(scope="module")
def carol(site, server, shared_database):
    """Signed in for a whole file, since a connection's first call is slow."""
    shared_database.bot({})
    with Visitor(site) as visitor:
        visitor.sign_in("carol", server.password)
        yield visitor
