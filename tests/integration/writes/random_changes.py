"""Strategies for schemas, and for proposals that fit them."""

from dataclasses import dataclass

from hypothesis import strategies as st

from countersign.db.quoting import literal
from tests.integration.writes.conftest import STAMP, trigger
from tests.integration.writes.values import VALUES

# An agent may not name regclass. The preview is held against to_jsonb, which can't take every json value.
CHOICES = {name: values for name, values in VALUES.items() if name != "regclass"} | {"json": VALUES["json"][:2]}
IDS = range(1, 6)
ACTIONS = ["CASCADE", "CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION", "RESTRICT"]
COUNT = """UPDATE {0} SET kids = kids - 1 WHERE id = OLD.ref AND TG_OP = 'DELETE';
           UPDATE {0} SET kids = kids + 1 WHERE id = NEW.ref AND TG_OP = 'INSERT'; RETURN NULL;"""
TRIGGERS = {
    "stamp": ("BEFORE INSERT OR UPDATE ON {}", STAMP),
    "history": ("AFTER INSERT OR UPDATE OR DELETE ON {}", "INSERT INTO history VALUES (TG_OP); RETURN NULL;"),
    "skip": ("BEFORE UPDATE OF n ON {}", "RETURN CASE WHEN OLD.id = 2 AND NEW.id = 2 THEN NULL ELSE NEW END;"),
    "count": ("AFTER INSERT OR DELETE ON {}", COUNT),
    "count_late": ("AFTER INSERT OR DELETE ON {} INITIALLY DEFERRED", COUNT),
}
KEYS = ["PRIMARY KEY (id)", "PRIMARY KEY (id, n)", "UNIQUE (id)", "PRIMARY KEY (id) DEFERRABLE", None]
REFERABLE = ("PRIMARY KEY (id)", "UNIQUE (id)")


@dataclass
class Table:
    name: str
    key: str | None
    layout: str
    type: str
    extras: list[str]
    triggers: list[str]
    parent: str | None = None
    foreign_key: str = ""

    def definition(self):
        name = self.name
        columns = f"id int NOT NULL, ref int DEFAULT 1, n int NOT NULL DEFAULT 0, v {self.type}"
        parts = [columns, "kids int DEFAULT 0, stamp timestamptz DEFAULT '2020-01-01'", *self.extras, self.key]
        script = f"CREATE TABLE {name} ({', '.join(filter(None, parts))})"
        if self.layout == "partitioned":
            return f"""{script} PARTITION BY RANGE (id);
                CREATE TABLE {name}_low PARTITION OF {name} FOR VALUES FROM (MINVALUE) TO (4);
                CREATE TABLE {name}_high PARTITION OF {name} DEFAULT;"""
        child = f"""CREATE TABLE {name}_child (more text) INHERITS ({name});
                    INSERT INTO {name}_child (id, more, {"serial" if "serial" in str(self.extras) else "n"})
                    VALUES (1, 'a', 9), (1, 'a', 9), (7, 'b', 9);"""
        return f"{script}; {child if self.layout == 'inherited' else ''}"

    def wiring(self):
        script = f"ALTER TABLE {self.name} ADD FOREIGN KEY (ref) REFERENCES {self.parent} (id) {self.foreign_key};"
        return (script if self.parent else "") + "".join(
            trigger(f"{self.name}_{kind}", TRIGGERS[kind][0].format(self.name), TRIGGERS[kind][1].format(self.parent))
            for kind in self.triggers
            if self.parent or not kind.startswith("count")
        )


def _tables(draw):
    tables = []
    for number in range(draw(st.integers(1, 3))):
        layout = draw(st.sampled_from(["plain", "plain", "partitioned", "inherited"]))
        extras = ["twice int GENERATED ALWAYS AS (n * 2) STORED", "serial int GENERATED ALWAYS AS IDENTITY"]
        tables.append(
            Table(
                f"t{number}",
                None if layout == "inherited" else draw(st.sampled_from(KEYS[:1] + KEYS)),
                layout,
                draw(st.sampled_from(sorted(CHOICES))),
                [extra for extra in extras if draw(st.booleans())],
                draw(st.lists(st.sampled_from(sorted(TRIGGERS)), max_size=2, unique=True)),
            )
        )
    for table in tables:
        table.parent = draw(st.sampled_from([*(other.name for other in tables if other.key in REFERABLE), None]))
        table.foreign_key = "ON DELETE {} ON UPDATE {} {}".format(
            *(draw(st.sampled_from(each)) for each in (ACTIONS, ACTIONS, ["", "INITIALLY DEFERRED"]))
        )
    return tables


def _value(draw, table):
    return f"{literal(draw(st.sampled_from([*CHOICES[table.type], None])))}::{table.type}"


def _row(draw, table, number):
    return f"({number}, {draw(st.sampled_from([*IDS, 'NULL']))}::int, {draw(st.integers(0, 1))}, {_value(draw, table)})"


def _statement(draw, tables):
    def pick(*options):
        return draw(st.sampled_from(options))

    table, number = pick(*tables), pick(*IDS)
    name, fresh = table.name, draw(st.integers(6, 30) if table.key else st.integers(1, 7))
    where = pick(f"t.id = {number}", f"t.id >= {number}", "t.id % 2 = 0", f"t.ref = {number}", "t.n = 0", "true")
    setting = pick(
        f"v = {_value(draw, table)}",
        "n = t.n + 1",
        f"id = t.id + {pick(40, -1, 1, 100)}",
        f"id = {fresh} - t.id, n = DEFAULT",
        f"ref = {pick(number, 'NULL', 'DEFAULT')}",
    )
    insert = f"INSERT INTO {name} AS t (id, ref, n, v)"
    shape = pick("update", "update", "delete", "insert", "copy", "upsert", "merge", "move", "using")
    if shape == "update":
        return f"UPDATE {name} AS t SET {setting} WHERE {where}"
    if shape == "delete":
        return f"DELETE FROM {name} AS t WHERE {where}"
    if shape == "using":
        return f"DELETE FROM {name} AS t USING {pick(*tables).name} AS o WHERE o.ref = t.id AND o.id = {number}"
    if shape == "copy":
        return f"{insert} SELECT id + {fresh * bool(table.key) * 10}, ref, n, v FROM {name} AS t WHERE t.id = {number}"
    if shape == "move":
        gone = f"DELETE FROM {name} AS t WHERE {where} RETURNING *"
        return f"WITH gone AS ({gone}) {insert} SELECT id + {pick(0, 50)}, NULL, n + 1, v FROM gone"
    rows = f"VALUES {_row(draw, table, number)}, {_row(draw, table, fresh)}"
    if shape == "upsert" and table.key in REFERABLE:
        return f"{insert} {rows} ON CONFLICT (id) DO UPDATE SET v = excluded.v, n = t.n + 1"
    if shape == "merge":
        return f"""MERGE INTO {name} AS t USING ({rows}) AS s (a, b, c, d) ON t.id = a
            WHEN MATCHED AND c = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET {setting}
            WHEN NOT MATCHED THEN INSERT (id, ref, n, v) VALUES (a, b, c, d)"""
    return f"{insert} VALUES {_row(draw, table, fresh)}"


@st.composite
def histories(draw, length):
    """The tables; a script that makes and fills them; and proposals, each with whether to undo it at once."""
    tables = _tables(draw)
    script = [table.definition() for table in tables]
    for table in tables:
        ids = [*IDS] if table.key else [*IDS, 1, 1]
        rows = ", ".join(_row(draw, table, number) for number in ids)
        script.append(f"INSERT INTO {table.name} (id, ref, n, v) VALUES {rows};")
    script += [table.wiring() for table in tables]
    proposals = [
        ("; ".join(_statement(draw, tables) for _ in range(draw(st.sampled_from([1, 1, 2, 3])))), draw(st.booleans()))
        for _ in range(length)
    ]
    return [table.name for table in tables], "\n".join(script), proposals
