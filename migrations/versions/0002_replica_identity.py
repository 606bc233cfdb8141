"""A replica identity for the tables that have no primary key.

Without one, a publication that takes a table in makes every UPDATE and DELETE of it fail. The other tables are
identified by their keys, and each month's partition of the usage log inherits its key.
"""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("approvers", "captured_rows"):
        op.execute(f"ALTER TABLE countersign.{table} REPLICA IDENTITY FULL")
