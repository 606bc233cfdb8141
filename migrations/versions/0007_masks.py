"""Masks and their key, the names of what each call has used, and the email by which an agent's budgets count."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.execute(
        "ALTER TABLE countersign.scope_tables ADD masks jsonb NOT NULL DEFAULT '{}',"
        " ADD matches text[] NOT NULL DEFAULT '{}'"
    )
    # gen_random_uuid() is PostgreSQL's only strong source of randomness that needs no extension.
    op.execute(
        "ALTER TABLE countersign.installation"
        " ADD mask_key bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())"
    )
    op.execute("ALTER TABLE countersign.usage ADD accessed jsonb")
    op.execute("ALTER TABLE countersign.agents ADD budget_email text GENERATED ALWAYS AS (options->>'email') STORED")
