"""Generates schemas, policies for them, and proposals that fit them."""

from dataclasses import dataclass, field

from countersign.db.quoting import literal
from tests.generated import EXCLUDED, FILTER, GATE, HIDE, READ_ONLY, member_entry, some
from tests.integration.writes.conftest import STAMP, trigger
from tests.integration.writes.values import COMMON, VALUES

# An agent may not name regclass. The preview is held against to_jsonb, which can't take every json value.
CHOICES = {name: values for name, values in VALUES.items() if name != "regclass"} | {"json": VALUES["json"][:2]}
IDS = range(1, 6)
SECRET = "classified"
# Stands in a WHERE. The agent's SQL has nothing there, and the SQL that is run directly has the row filter.
IN_SCOPE = "/* in scope: {} */"
ACTIONS = ["CASCADE", "CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION", "RESTRICT"]
COUNT = """UPDATE {parent} SET kids = kids - 1 WHERE id = OLD.ref AND TG_OP = 'DELETE';
           UPDATE {parent} SET kids = kids + 1 WHERE id = NEW.ref AND TG_OP = 'INSERT'; RETURN NULL;"""
TRIGGERS = {
    "stamp": ("BEFORE INSERT OR UPDATE ON {name}", STAMP),
    "history": ("AFTER INSERT OR UPDATE OR DELETE ON {name}", "INSERT INTO history VALUES (TG_OP); RETURN NULL;"),
    "skip": ("BEFORE UPDATE OF n ON {name}", "RETURN CASE WHEN OLD.id = 2 AND NEW.id = 2 THEN NULL ELSE NEW END;"),
    "count": ("AFTER INSERT OR DELETE ON {name}", COUNT),
    "count_late": ("AFTER INSERT OR DELETE ON {name} INITIALLY DEFERRED", COUNT),
    "copy": (
        "AFTER UPDATE ON {parent}",
        "UPDATE {name} SET copied = NEW.n WHERE ref = NEW.id AND NEW.n <> OLD.n; RETURN NULL;",
    ),
    "raise": ("AFTER DELETE OR UPDATE OF ref ON {name}", "IF OLD.id = 4 THEN RAISE 'no: %', OLD; END IF; RETURN NULL;"),
}
EXTRAS = [
    "twice int GENERATED ALWAYS AS (n * 2) STORED",
    "serial int GENERATED ALWAYS AS IDENTITY",
    "echo text GENERATED ALWAYS AS (secret || '!') STORED",
]
KEYS = ["PRIMARY KEY (id)", "PRIMARY KEY (id, n)", "UNIQUE (id)", "PRIMARY KEY (id) DEFERRABLE", None]
SHAPES = ["update", "update", "update", "delete", "insert", "copy", "upsert", "merge", "move", "using"]
REFERABLE = ("PRIMARY KEY (id)", "UNIQUE (id)")
MEMBERS = {"plain": [], "partitioned": ["_low", "_high"], "inherited": ["_child"]}


@dataclass
class Table:
    name: str
    key: str | None
    layout: str
    type: str
    extras: list[str]
    triggers: list[str]
    late: bool  # whether a member joins after `apply`
    parent: str | None = None
    foreign_key: str = ""
    entries: dict[str, set[str]] = field(default_factory=dict)  # of the table itself and its listed members

    def has(self, *restrictions):
        return any(entry.intersection(restrictions) for entry in self.entries.values())

    def definition(self):
        name = self.name
        columns = f"id int NOT NULL, ref int DEFAULT 1, n int NOT NULL DEFAULT 0, v {self.type}"
        kept = "kids int DEFAULT 0, copied int DEFAULT 0, stamp timestamptz DEFAULT '2020-01-01'"
        parts = [columns, kept, "secret text DEFAULT 'new', mine boolean DEFAULT true", *self.extras, self.key]
        script = f"CREATE TABLE {name} ({', '.join(filter(None, parts))})"
        if self.layout == "partitioned":
            return f"""{script} PARTITION BY RANGE (id);
                CREATE TABLE {name}_low PARTITION OF {name} FOR VALUES FROM (MINVALUE) TO (4);
                CREATE TABLE {name}_high PARTITION OF {name} DEFAULT;"""
        child = f"""CREATE TABLE {name}_child (more text) INHERITS ({name});
                    INSERT INTO {name}_child (id, more, {"serial" if "serial" in str(self.extras) else "n"})
                    VALUES (1, 'a', 9), (1, 'a', 9), (7, 'b', 9);"""
        return f"{script}; {child if self.layout == 'inherited' else ''}"

    def marking(self):
        """Marks what the policy withholds: hidden cells hold SECRET, and rows out of scope are not `mine`."""
        marks = {
            HIDE: f"secret = '{SECRET}'",
            FILTER: "mine = false WHERE id IN (3, 7)",
            EXCLUDED: f"mine = false, secret = '{SECRET}'",
        }
        return "".join(
            f"UPDATE {name} SET {marks[key]};" for name, entry in self.entries.items() for key in marks if key in entry
        )

    def wiring(self):
        script = f"ALTER TABLE {self.name} ADD FOREIGN KEY (ref) REFERENCES {self.parent} (id) {self.foreign_key};"
        names = {"name": self.name, "parent": self.parent}
        return (script if self.parent else "") + "".join(
            trigger(f"{self.name}_{kind}", *(part.format(**names) for part in TRIGGERS[kind]))
            for kind in self.triggers
            if self.parent or "{parent}" not in str(TRIGGERS[kind])
        )

    def joining(self):
        name = self.name
        script = f"CREATE TABLE {name}_late (LIKE {name} INCLUDING GENERATED); GRANT ALL ON {name}_late TO alice;"
        if self.layout == "partitioned":
            return f"{script} ALTER TABLE {name} ATTACH PARTITION {name}_late FOR VALUES FROM (10) TO (60);"
        return f"""{script} ALTER TABLE {name}_late INHERIT {name};
            INSERT INTO {name}_late (id, n, mine{", serial" * ("serial" in str(self.extras))})
            VALUES (4, 0, true{", 9" * ("serial" in str(self.extras))});"""


def _table(chance, name, restricted):
    layout = chance.choice(["plain", "plain", "partitioned", "partitioned", "inherited"])
    table = Table(
        name,
        None if layout == "inherited" else chance.choice(KEYS[:1] + KEYS),
        layout,
        chance.choice(sorted(CHOICES)),
        [extra for extra in EXTRAS if chance.random() < 0.4],
        sorted({*chance.sample([*TRIGGERS], chance.randint(0, 2)), *some(chance, {"copy": 0.35})}),
        layout != "plain" and chance.random() < 0.25,
    )
    own = table.entries[name] = some(chance, {HIDE: 0.5, FILTER: 0.3}) if restricted else set()
    for suffix in MEMBERS[layout] if restricted else []:
        if (entry := member_entry(chance, own)) is not None:
            table.entries[name + suffix] = entry
    return table


def _thin_out(chance, table):
    table.extras = [extra for extra in table.extras if chance.random() < 0.1]
    table.triggers = [name for name in table.triggers if chance.random() < 0.1]
    if chance.random() < 0.8:
        table.type = chance.choice(COMMON)


class Schema:
    def __init__(self, chance):
        self.chance, restricted = chance, chance.random() < 0.7
        self.tables = tables = [_table(chance, f"t{number}", restricted) for number in range(chance.randint(1, 3))]
        # So that a good part of the changes are plain, which skip a run, or miss being so by one thing.
        self.is_sparse = chance.random() < 0.35
        for table in tables:
            if self.is_sparse:
                _thin_out(chance, table)
            table.parent = self.pick(*(other.name for other in tables if other.key in REFERABLE), None)
            timing = self.pick("", "INITIALLY DEFERRED")
            table.foreign_key = f"ON DELETE {self.pick(*ACTIONS)} ON UPDATE {self.pick(*ACTIONS)} {timing}"
        self.entries = {name: entry for table in tables for name, entry in table.entries.items()}
        self.sources = [table.name for table in tables]
        script = [table.definition() for table in tables]
        for table in tables:
            rows = ", ".join(self._row(table, number) for number in ([*IDS] if table.key else [*IDS, 1, 1]))
            script.append(f"INSERT INTO {table.name} (id, ref, n, v) VALUES {rows}; {table.marking()}")
        if chance.random() < 0.25:
            script.append("CREATE VIEW seen AS SELECT id, ref, mine FROM t0;")
            self.entries["seen"] = {READ_ONLY}
            self.sources.append("seen")
        self.script = "\n".join(script + [table.wiring() for table in tables])
        self.after_apply = "\n".join(table.joining() for table in tables if table.late)
        # The tables in which the agent alone may commit nothing.
        self.protected = {name for name, entry in self.entries.items() if entry & {GATE, READ_ONLY, EXCLUDED}}
        self.may_refuse = any(
            table.has(FILTER, GATE, READ_ONLY, EXCLUDED) or (table.late and table.layout == "inherited")
            for table in tables
        )

    def pick(self, *options):
        return self.chance.choice(options)

    def proposal(self):
        if self.is_sparse and self.chance.random() < 0.7:
            return self._statement("update")
        return "; ".join(self._statement() for _ in range(self.pick(1, 1, 2, 3)))

    def _value(self, table):
        return f"{literal(self.pick(*CHOICES[table.type], None))}::{table.type}"

    def _row(self, table, number):
        return f"({number}, {self.pick(*IDS, 'NULL')}::int, {self.pick(0, 1)}, {self._value(table)})"

    def _statement(self, shape=None):
        pick = self.pick
        table, number = pick(*self.tables), pick(*IDS)
        fresh = self.chance.randint(6, 30) if table.key else self.chance.randint(1, 7)
        name = pick(table.name, *(name for name, entry in table.entries.items() if EXCLUDED not in entry))
        mine = IN_SCOPE.format("t")
        where = pick(f"t.id = {number}", f"t.id >= {number}", "t.id % 2 = 0", f"t.ref = {number}", "t.n = 0", "true")
        setting = pick(
            f"v = {self._value(table)}",
            "n = t.n + 1",
            f"id = t.id + {pick(40, -1, 1, 100)}",
            f"id = {fresh} - t.id, n = DEFAULT",
            f"ref = {pick(number, 'NULL', 'DEFAULT')}",
        )
        # An inheritance child does not get its parent's identity.
        insert = f"INSERT INTO {table.name} AS t (id, ref, n, v)"
        shape = shape or pick(*SHAPES)
        copied = any(other.parent == table.name and "copy" in other.triggers for other in self.tables)
        if copied and self.chance.random() < 0.3:
            shape, setting = "update", "n = t.n + 1"
        if shape == "update":
            return f"UPDATE {name} AS t SET {setting} WHERE {where} {mine}"
        if shape == "delete":
            return f"DELETE FROM {name} AS t WHERE {where} {mine}"
        if shape == "using":
            joined = f"o.ref = t.id AND o.id = {number} {mine} {IN_SCOPE.format('o')}"
            return f"DELETE FROM {name} AS t USING {pick(*self.sources)} AS o WHERE {joined}"
        if shape == "copy":
            shift = fresh * bool(table.key) * 10
            return f"{insert} SELECT id + {shift}, ref, n, v FROM {name} AS t WHERE t.id = {number} {mine}"
        if shape == "move":
            gone = f"DELETE FROM {name} AS t WHERE {where} {mine} RETURNING *"
            return f"WITH gone AS ({gone}) {insert} SELECT id + {pick(0, 50)}, NULL, n + 1, v FROM gone"
        rows = f"VALUES {self._row(table, number)}, {self._row(table, fresh)}"
        if shape == "upsert" and table.key in REFERABLE:
            return f"{insert} {rows} ON CONFLICT (id) DO UPDATE SET v = excluded.v, n = t.n + 1"
        # With a row filter, MERGE needs PostgreSQL 17.
        if shape == "merge" and not table.has(FILTER, EXCLUDED):
            return f"""MERGE INTO {table.name} AS t USING ({rows}) AS s (a, b, c, d) ON t.id = a
                WHEN MATCHED AND c = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET {setting}
                WHEN NOT MATCHED THEN INSERT (id, ref, n, v) VALUES (a, b, c, d)"""
        return f"{insert} VALUES {self._row(table, fresh)}"


def with_filters(sql):
    """The agent's SQL as it would have to be written without Countersign."""
    for alias in "to":
        sql = sql.replace(IN_SCOPE.format(alias), f"AND {alias}.mine")
    return sql
