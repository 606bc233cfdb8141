"""Files that come in pieces, to be imported as a backfill."""

from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    # An upload's id becomes that of its proposal. features/imports/uploads.py has the fields of `known`.
    op.execute(
        """CREATE TABLE countersign.uploads (
               id uuid PRIMARY KEY, agent_id bigint NOT NULL REFERENCES countersign.agents,
               known json NOT NULL, expires_at timestamptz NOT NULL)"""
    )
    op.execute(
        """CREATE TABLE countersign.upload_chunks (
               upload_id uuid REFERENCES countersign.uploads ON DELETE CASCADE, last_line bigint, records json NOT NULL,
               PRIMARY KEY (upload_id, last_line))"""
    )
    # One row for each line. It has no foreign key, so that an approval need not wait for millions to be deleted.
    op.execute(
        """CREATE TABLE countersign.upload_keys (
               upload_id uuid, hash bigint, line bigint, PRIMARY KEY (upload_id, hash, line))"""
    )
