"""The drafted policy, applied unedited, on tables as the common frameworks make them."""

import tomllib

from tests.harness import refused
from tests.integration.admin.conftest import columns, tables

FRAMEWORKS = """
    CREATE TABLE auth_user (id int PRIMARY KEY, password text, last_login timestamptz, username text, email text,
        email_verified boolean, phone text, api_token_id int, initial text GENERATED ALWAYS AS (left(email, 3)) STORED,
        search tsvector);
    INSERT INTO auth_user VALUES (1, 'pbkdf2', NULL, 'ann', 'ann@example.com', true, '+15550101234', 7);
    CREATE TABLE django_session (session_key text PRIMARY KEY, session_data text, expire_date timestamptz);
    CREATE TABLE authtoken_token (key text PRIMARY KEY, created timestamptz, user_id int);
    CREATE TABLE otp_totp_totpdevice (id int PRIMARY KEY, name text, key text, user_id int);
    CREATE TABLE visit (id int PRIMARY KEY, came_by text REFERENCES django_session, prompt_tokens int);
    CREATE TABLE training_session (id int PRIMARY KEY, coach_id int, starts_at timestamptz);
    CREATE TABLE subscriber (email text PRIMARY KEY);
    CREATE SCHEMA auth; CREATE TABLE auth.users (id uuid PRIMARY KEY, role text);
    CREATE TABLE profile (id uuid PRIMARY KEY REFERENCES auth.users, "raw metadata" jsonb);
    GRANT USAGE ON SCHEMA auth TO alice; GRANT SELECT ON auth.users TO alice"""


def test_the_unedited_draft_gives_no_credential_and_masks_personal_data(db):
    db.create(FRAMEWORKS)
    draft = db.draft_policy("alice", "bot")["policy"]
    assert db.apply_policy(draft)["warnings"] == []
    bot = db.agent("bot")
    assert set(tables(bot)) == {f"public.{name}" for name in ("auth_user", "visit", "training_session", "profile")}
    assert bot.rows("TABLE auth_user") == [[1, None, "ann", "a***@example.com", True, "****1234", 7]]
    assert (columns(bot, "visit"), columns(bot, "profile")) == (["id", "prompt_tokens"], ["id"])
    refused(bot.run_sql("TABLE django_session"), "out_of_scope")
    for comment in (
        "# Left out public.authtoken_token: its name says that it holds credentials.",
        "# Left out public.subscriber: none of its columns looks harmless.",
        "# Left out came_by: it holds values of public.django_session.session_key.",
        "# Left out initial: it is computed from email.",
        "# Masked phone: it looks like a phone number.",
    ):
        assert comment in draft.splitlines()
    db.create("ALTER TABLE visit ADD note text; CREATE TABLE later (id int)")
    assert db.apply_policy(draft)["changes"] == []


def test_no_name_can_add_a_line_to_the_draft(db):
    long = ", ".join(f'"a column of the number {number}" int' for number in range(9))
    db.create(
        f"""CREATE TABLE "token\nwrite = 'direct'" (key text); CREATE TABLE "*" (n int);
            CREATE TABLE "A ""b"".c" ({long}, "secret\ndelete = true" text)"""
    )
    draft = db.draft_policy("alice", "bot")["policy"]
    (entry,) = tomllib.loads(draft)["agents"]["bot"]["tables"].values()
    assert list(entry) == ["columns"]
    db.apply_policy(draft)
    assert len(columns(db.agent("bot"), '"A ""b"".c"')) == 9
