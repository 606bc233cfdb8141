"""On random schemas: the commit equals the SQL run directly, the preview equals the commit, and undo restores all.

COUNTERSIGN_EXAMPLES is the number of proposals. They come ten to a schema, each on what the last has left.
"""

import itertools
import os
from collections import Counter

import psycopg
from hypothesis import HealthCheck, Phase, given, note, seed, settings

from tests.harness import EVERYTHING, ok, refused
from tests.integration.writes.random_changes import histories
from tests.integration.writes.values import SHOWN_AS_TEXT, TYPES

EXAMPLES = int(os.environ.get("COUNTERSIGN_EXAMPLES", 200))
LENGTH = 10
OWN_COLUMNS = ("id", "ref", "n", "v", "twice")
CELL = "'{0}', CASE WHEN num_nonnulls({0}) = 1 THEN format('%s', {0}) END"


class Trial:
    def __init__(self, db, names, tally):
        self.db, self.names, self.tally = db, names, tally
        self.bot = db.bot(dict.fromkeys(names, EVERYTHING), writes_per_hour=10**6, preview_rows=1000)
        tables = db.all(
            """SELECT relname::text, array_agg(attname::text ORDER BY attnum) FROM pg_class c
               JOIN pg_attribute ON attrelid = c.oid WHERE relname ~ '^t[0-9]' AND relkind = 'r' AND attnum > 0
               GROUP BY 1"""
        )
        self.query = " UNION ALL ".join(
            f"SELECT '{table}', json_build_object({', '.join(map(CELL.format, names))}), to_jsonb(t)"
            f" FROM ONLY {table} AS t"
            for table, names in tables
        )

    def texts(self):
        """For each row: its table, the text of every cell, and the row as JSON."""
        return self.db.all(self.query)

    def directly(self, sql, sqlstate):
        """The tables after the bare SQL, which must end as the proposal did: with that error, or with none.

        Whether a shift of keys breaks a constraint can depend on where new rows land, which varies from try to try.
        """
        for attempt in range(300):
            try:
                with self.db.connection.transaction(force_rollback=True):
                    self.db.execute(f"{sql}; SET CONSTRAINTS ALL IMMEDIATE")
                    ending, texts = None, self.texts()
            except psycopg.Error as error:
                ending, texts = error.sqlstate, None
            if ending == sqlstate:
                self.tally["with two endings in PostgreSQL itself"] += bool(attempt)
                return texts
        raise AssertionError(f"PostgreSQL ends with {ending}, and the proposal with {sqlstate}")

    def commit(self, sql):
        """Gives the change, or None if PostgreSQL refuses the SQL."""
        before, change = self.texts(), self.bot.propose(sql)
        expected = self.directly(sql, None if change["ok"] else refused(change, "database_error")["sqlstate"])
        if not change["ok"]:
            self.tally["refused, as by PostgreSQL"] += 1
            return None
        shown = [
            row | {"statement": part["statement"], "table": part["table"]}
            for part in sections(change)
            for row in part["rows"]
        ]
        if any(part["truncated"] for part in sections(change)):
            shown = ok(self.db.preview_rows(change["pending_id"], change["preview_id"]))["rows"]
        change |= ok(self.bot.confirm_write(change["pending_id"], True))
        after = self.texts()
        filled = {f"public.{name}.{column}" for name in self.names for column in ("stamp", "serial")}
        assert without(after, filled) == without(expected, filled)
        assert applied(shown, before) == applied([], after)
        self.tally["committed" if change["row_count"] else "committed, with no row"] += 1
        return change | {"before": before, "sql": sql}

    def undo(self, change, lost):
        """`lost` gathers the columns that previews have said would not come back."""
        if not change["undo"]["possible"]:
            now = self.texts()
            refused(self.bot.undo_write(change["undo_id"]), "not_undoable")
            assert without(self.texts(), set()) == without(now, set())
            self.tally["marked as not undoable"] += 1
            return False
        reply = ok(self.bot.undo_write(change["undo_id"]))
        # A stamp that a rehearsal can't see, having the same now() as the change, is named by the undo itself.
        lost |= {*change["undo"]["not_restored"], *(name for name in reply["not_restored"] if name.endswith(".stamp"))}
        assert all(name.endswith((".stamp", ".kids", "_child.*")) for name in lost)
        assert without(self.texts(), lost) == without(change["before"], lost)
        self.tally["undone"] += 1
        return True


def sections(preview):
    return preview["statements"] + preview["cascades"]


def without(rows, columns):
    return Counter(
        (table, *(item for item in cells.items() if f"public.{table[:2]}.{item[0]}" not in columns))
        for table, cells, _ in rows
    )


def applied(shown, rows):
    """What the tables would hold if just the preview's rows were written, in the columns that no trigger sets."""

    def own(cells):
        found = {name: cells[name] for name in OWN_COLUMNS if name in cells}
        return {name: SHOWN_AS_TEXT.get(cell, cell) if isinstance(cell, str) else cell for name, cell in found.items()}

    held = [(f"public.{table[:2]}", own(cells)) for table, _, cells in rows]
    for statement in sorted({row["statement"] for row in shown}):
        written = []
        for row in (row for row in shown if row["statement"] == statement):
            old = {}
            if row["before"] is not None:
                known = own(row["key"] | row.get("row", {}) | row["before"]).items()
                _, old = held.pop(
                    next(i for i, (t, cells) in enumerate(held) if t == row["table"] and known <= cells.items())
                )
            if row["after"] is not None:
                written.append((row["table"], own(old | row["after"])))
        held += written
    return sorted(map(repr, held))


def test_random_changes(db):
    db.create(f"{TYPES} CREATE TABLE history (verb text)")
    tally, distinct, schemas = Counter(), set(), itertools.count(1)

    @seed(int(os.environ.get("COUNTERSIGN_SEED", 1)))
    @settings(
        max_examples=EXAMPLES // LENGTH,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    @given(histories(LENGTH))
    def check(history):
        names, script, proposals = history
        if next(schemas) % 50 == 0:
            # A backend keeps a compiled trigger function for every table that it has met, dropped or not.
            db.agent("bot").connection.close()
        db.execute("DROP TABLE IF EXISTS t0, t1, t2 CASCADE; DELETE FROM history")
        db.create(script.replace("CREATE FUNCTION", "CREATE OR REPLACE FUNCTION"))
        trial, standing, lost = Trial(db, names, tally), [], set()
        for sql, at_once in proposals:
            note(sql)
            distinct.add((script, sql))
            if change := trial.commit(sql):
                standing.append(change)
                if (at_once or not change["undo"]["possible"]) and not trial.undo(standing.pop(), lost):
                    standing.clear()
        for change in reversed(standing):
            note(f"undoing {change['sql']}")
            trial.undo(change, lost)

    check()
    print(f"\n{len(distinct)} distinct pairs of database and proposal: {dict(tally)}")
    assert tally["undone"] > EXAMPLES / 2 and tally["marked as not undoable"] < EXAMPLES / 20
