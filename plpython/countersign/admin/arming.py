"""Keeps the capture triggers on just the tables, and for just the events, that need them."""

from countersign.admin import cascades
from countersign.admin.catalog import Relation
from countersign.db.quoting import literal
from countersign.db.session import Session

_ALL = ["delete", "insert", "update"]


def differences(db: Session, relations: dict[int, Relation], writes: list[cascades.Write]) -> dict[Relation, list[str]]:
    """The events that each table should capture, where it does not already.

    A change that can be undone keeps its tables armed.
    """
    for row in db.rows(
        """SELECT s.relation::bigint AS oid, bool_or(s.old_values IS NULL OR s.new_values IS NULL) AS whole_rows,
                  array_remove(array_agg(DISTINCT k.key), NULL) AS columns
           FROM countersign.snapshots s JOIN countersign.commits c USING (undo_id)
           LEFT JOIN LATERAL (SELECT key FROM jsonb_each(s.new_values) WHERE value <> s.old_values->key) k ON true
           WHERE c.undone_at IS NULL AND c.undo_until > now() GROUP BY 1"""
    ):
        if relation := relations.get(row["oid"]):
            writes = [*writes, *((relation, name) for name in row["columns"] + [None] * row["whole_rows"])]
    wanted: dict[Relation, list[str]] = {}
    for relation, columns in cascades.reach(writes).items():
        # The root's trigger is copied to every partition, later ones too. A row that moves is deleted and inserted.
        root = relation.root
        if root.kind in "rp":
            wanted[root] = _ALL if None in columns or root.kind == "p" else wanted.get(root, ["update"])
    armed = {
        relations[row["oid"]]: row["events"]
        for row in db.rows(
            """SELECT tgrelid::bigint AS oid, CASE WHEN EXISTS (
                          SELECT FROM pg_trigger copy WHERE copy.tgfoid = t.tgfoid AND copy.tgenabled NOT IN ('O', 'A')
                          AND copy.tgrelid = ANY (countersign_private.family(t.tgrelid)))
                      THEN '{disabled}' ELSE countersign_private.trigger_events(tgtype) END AS events
               FROM pg_trigger t WHERE tgfoid = 'countersign_private.capture'::regproc AND tgparentid = 0"""
        )
        if row["oid"] in relations
    }
    return {
        r: wanted.get(r, [])
        for r in sorted(wanted.keys() | armed.keys(), key=lambda r: r.name)
        if wanted.get(r) != armed.get(r)
    }


def describe(relation: Relation, events: list[str]) -> str:
    return f"capture {', '.join(events)} on {relation.name}" if events else f"stop capturing on {relation.name}"


def arm(db: Session, changes: dict[Relation, list[str]]) -> None:
    """Done last, and under one short deadline for all: each table's lock is held until the commit."""
    worker = literal(db.value("SELECT countersign_private.role_name('worker')"))
    started = db.value("SELECT clock_timestamp()::text")
    for relation, events in sorted(changes.items(), key=lambda change: bool(change[1])):
        db.rows(
            "SELECT set_config('lock_timeout', greatest(20, 500 - 1000 * extract(epoch FROM clock_timestamp() "
            "- $1::timestamptz))::integer::text, true)",
            started,
        )
        db.execute(
            f"CREATE OR REPLACE TRIGGER countersign_capture AFTER {' OR '.join(events)} ON {relation.name} FOR EACH ROW"
            f" WHEN (session_user = {worker} AND countersign_scope.tally()) EXECUTE FUNCTION "
            "countersign_private.capture()"
            if events
            else f"DROP TRIGGER countersign_capture ON {relation.name}"
        )
