"""The application's tables as they were at the last apply, for agentctl check; and the marks of a partial undo."""

from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.execute(
        """CREATE TABLE countersign.seen_tables (
               relation regclass PRIMARY KEY, name text NOT NULL, columns text[] NOT NULL, definition bytea NOT NULL)"""
    )
    op.execute("ALTER TABLE countersign.commits ADD partly_undone_at timestamptz")
    op.execute("ALTER TABLE countersign.snapshots ADD restored_at timestamptz, ADD restored_by text")
