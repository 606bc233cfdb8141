"""The least that the promises ask for, with nothing checked: no scope, parser, worker, budget or preview to read.

Run as a program with a DSN, it answers reads over MCP stdio.
"""

import sys

import msgspec

from agentctl import database
from agentctl.database import Connection

SCHEMA = b"""
CREATE TABLE log (id bigserial PRIMARY KEY, is_done boolean NOT NULL DEFAULT false);
CREATE UNLOGGED TABLE captured (old_image text, new_image text);
CREATE TABLE preview (call bigint PRIMARY KEY, images text);
CREATE TABLE snapshot (call bigint, position bigint, old_image text, new_image text, PRIMARY KEY (call, position));

CREATE FUNCTION capture() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO captured VALUES (OLD::text, NEW::text);
    RETURN NULL;
END $$;
CREATE TRIGGER capture AFTER UPDATE ON item FOR EACH ROW EXECUTE FUNCTION capture();

-- It is committed before the work, and reaches the disk with the work's own commit.
CREATE FUNCTION open_call() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    call bigint;
BEGIN
    SET LOCAL synchronous_commit = off;
    INSERT INTO log DEFAULT VALUES RETURNING id INTO call;
    RETURN call;
END $$;

CREATE FUNCTION read(call bigint, statement text, OUT answer text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT json_agg(json_build_array(a, b, c, d, e)) FROM (%s) q (a, b, c, d, e)', statement)
    INTO answer;
    UPDATE log SET is_done = true WHERE id = call;
END $$;

CREATE FUNCTION propose(call bigint, statement text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    images text;
BEGIN
    EXECUTE statement;
    SELECT string_agg(old_image || new_image, '') INTO images FROM captured;
    RAISE 'roll back';
EXCEPTION WHEN raise_exception THEN
    INSERT INTO preview VALUES (call, images);
    UPDATE log SET is_done = true WHERE id = call;
    RETURN call;
END $$;

CREATE FUNCTION confirm(call bigint, statement text, proposed bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    written text;
BEGIN
    EXECUTE statement;
    WITH taken AS (DELETE FROM captured RETURNING *),
         kept AS (INSERT INTO snapshot SELECT call, row_number() OVER (), * FROM taken)
    SELECT string_agg(old_image || new_image, '') INTO written FROM taken;
    UPDATE log SET is_done = true WHERE id = call;
    RETURN written = (SELECT images FROM preview WHERE preview.call = proposed);
END $$;
"""
# For pgbench's tables: the cheapest trigger that never fires.
DORMANT_TRIGGERS = rb"""
CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
SELECT format('CREATE TRIGGER dormant AFTER INSERT OR UPDATE OR DELETE ON %I FOR EACH ROW WHEN (false)'
              ' EXECUTE FUNCTION nothing()', tablename) FROM pg_tables WHERE schemaname = 'public' \gexec
"""


def _logged(connection: Connection, function: str, *arguments: object) -> object:
    call = database.value(connection, "SELECT open_call()")
    return database.value(connection, f"SELECT {function}(%s{', %s' * len(arguments)})", call, *arguments)


def write(connection: Connection, statement: str) -> None:
    assert _logged(connection, "confirm", statement, _logged(connection, "propose", statement))


def _serve(dsn: str) -> None:
    with database.connect(dsn) as connection:
        for request in map(msgspec.json.decode, sys.stdin.buffer):
            result = {}
            if request["method"] == "tools/call":
                rows = _logged(connection, "read", request["params"]["arguments"]["sql"])
                result = {"content": [{"type": "text", "text": rows}]}
            if "id" in request:
                sys.stdout.buffer.write(msgspec.json.encode({"id": request["id"], "result": result}) + b"\n")
                sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
