"""Where clients find `agentctl serve`, after an install for the service host."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("ALTER TABLE countersign.installation ADD service_address text")
