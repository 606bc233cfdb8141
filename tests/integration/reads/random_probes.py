"""Generates reads and writes that would tell a pair of Worlds apart, if anything withheld could be reached."""

from tests.generated import EXCLUDED

_ANYWHERE = ["t.id", "t.n", "t.label::int", "t.label::int", "(t).n", "0", "1", "6", "2000"]
_WHOLE_ROWS = ["length(t::text)", "length(to_jsonb(t)::text)", "pg_column_size(t.*)"]
_MASKED = [
    *("length(t.contact)", "t.contact::int", "length((t).contact)", "strpos(contact, 'other')"),
    *("(t.contact = 'c1@x1.org')::int", "(contact IN ('c11@x2.org', 'c21@x0.org'))::int", "(t.contact > 'cn')::int"),
    *("(t.contact = 'c2' || '@x2.org')::int", "(t.contact <> 'c2@x2.org')::int", "(t.contact LIKE 'co%')::int"),
]
_OFTEN_REFUSED = ["t.secret::int", "length(t.secret)", "length(t.echo)", "t.twice", "t.xmin::text::int * 0"]


class Probes:
    def __init__(self, chance, worlds):
        self.chance, self.worlds = chance, worlds
        self.family = [member.name for member in worlds.members]
        self.listed = [name for name, entry in worlds.entries.items() if EXCLUDED not in entry]
        self.writable = [name for name in self.listed if name in (*self.family, "team")]

    def pick(self, *options):
        return self.chance.choice(options)

    def table(self, among=None):
        name = self.pick(*(self.family if self.chance.random() < 0.05 else among or self.listed))
        return self.chance.choices(["", "public.", "ONLY "], [12, 2, 1])[0] + name

    def number(self, depth=2):
        shape = self.pick("leaf", "leaf", "leaf", "leaf", "sum", "case", "query") if depth else "leaf"
        if shape == "leaf":
            return self.pick(*self.chance.choices([_ANYWHERE, _WHOLE_ROWS, _MASKED, _OFTEN_REFUSED], [16, 3, 4, 1])[0])
        a, b, c = (self.number(depth - 1) for _ in range(3))
        if shape == "sum":
            return f"({a} {self.pick(*'+-/%')} {b})"
        if shape == "case":
            return f"(CASE WHEN {a} > {b} THEN {c} ELSE 1 END)"
        return f"(SELECT {self.pick('count', 'max', 'sum')}({a})::int FROM {self.table()} t WHERE {b} <> 0)"

    def condition(self):
        return f"{self.number()} {self.pick('=', '<', '>=', 'IS DISTINCT FROM')} {self.number(1)}"

    def read(self):
        table, other, a, b = self.table(), self.table(), self.number(), self.number(1)
        return self.pick(
            f"SELECT *, {a} FROM {table} t WHERE {self.condition()} ORDER BY t.id",
            f"SELECT count(*), sum({a}) FROM {table} t {self.pick('', 'LEFT', 'RIGHT')} JOIN {other} u ON u.n = {b}",
            f"SELECT t.id, t.label, max({a}) FROM {table} t GROUP BY t.id{self.pick('', ', t.label')} ORDER BY 1",
            f"SELECT {a} FROM {table} t EXCEPT SELECT {b} FROM {other} t ORDER BY 1",
            f"WITH w AS (TABLE {table}) SELECT to_jsonb(t), rank() OVER (ORDER BY {b}) FROM w t ORDER BY t.id",
        )

    def write(self):
        return "; ".join(self._statement() for _ in range(self.pick(1, 1, 1, 2)))

    def _statement(self):
        table, value = self.table(self.writable), self.number(1)
        name, first = table.removeprefix("ONLY "), self.pick(*self.worlds.stores).first_id
        where = self.pick(self.condition(), f"t.id % 10 = {self.pick(1, 2, 3, 5)}", f"t.id = {first + 1}")
        team = self.pick(1, 2, 3, 4)
        # No new key ends in 6, 7 or 8, which are taken in only one of the worlds.
        return self.pick(
            f"UPDATE {table} t SET n = {value} WHERE {where} RETURNING *",
            f"UPDATE {table} t SET label = {self.pick('9', 'contact', 't::text')} WHERE {where}",
            f"UPDATE {table} t SET id = {first + self.pick(5, 9)} WHERE t.id % 10 = 1 AND t.id < 20",
            f"DELETE FROM {table} t WHERE {where}",
            f"DELETE FROM team WHERE id = {team}",
            f"UPDATE team SET {self.pick('id = id + 50', 'label = 8')} WHERE id = {team}",
            f"INSERT INTO {name} (id, n) SELECT {first + 9}, max({value}) FROM {self.table()} t",
            f"INSERT INTO {name} AS t (id, n) VALUES ({first + 1}, 1), ({first + self.pick(5, 9)}, 1)"
            f" ON CONFLICT (id) DO UPDATE SET n = {value} WHERE {self.condition()}",
            f"MERGE INTO {name} t USING (VALUES ({first + 2}), ({first + 5})) s (key) ON t.id = s.key"
            f" WHEN MATCHED AND {where} THEN DELETE WHEN MATCHED THEN UPDATE SET n = {value}",
        )
