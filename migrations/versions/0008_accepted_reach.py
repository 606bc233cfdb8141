"""What an administrator has accepted that every login can reach."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    # By name, as a REVOKE writes it: that survives a dump, and pg_upgrade refuses a column of regprocedure.
    op.execute("CREATE TABLE countersign.accepted_reach (object text, privilege text, PRIMARY KEY (object, privilege))")
