"""The guesses behind the drafted policy, on names from frameworks' own schemas."""

import pytest

from countersign.admin import sensitive
from countersign.admin.catalog import Relation

TYPES = {"text": "S", "integer": "N", "boolean": "B", "date": "D", "uuid": "U", "jsonb": "U", "inet": "I"}


def table(name, columns=""):
    return Relation(1, name, "public", name, "r", False, columns.split())


@pytest.mark.parametrize(
    ("name", "columns", "is_left_out"),
    [
        ("django_session", "session_key session_data expire_date", True),
        ("django_admin_log", "id object_id object_repr", True),
        ("knox_authtoken", "digest user_id", True),
        ("account_emailconfirmation", "id created key", True),
        ("socialaccount_socialtoken", "id token", True),
        ("oauth_access_grants", "id", True),
        ("sessions", "id user_id ip_address user_agent", True),
        ("session", "sid sess expire", True),
        ("spring_session_attributes", "attribute_name attribute_bytes", True),
        ("VerificationToken", "identifier token", True),
        ("AspNetUserTokens", "UserId Name Value", True),
        ("personal_access_tokens", "id token", True),
        ("user_2fa", "id", True),
        ("versions", "id item_type object", True),
        ("training_session", "id coach_id starts_at", False),
        ("game_token", "id colour", False),
        ("jobs", "id title", False),
        ("secretary", "id name", False),
        ("auth_group", "id name", False),
    ],
)
def test_a_table_is_judged_by_its_name_and_columns_together(name, columns, is_left_out):
    assert bool(sensitive.of_table(table(name, columns))) is is_left_out


@pytest.mark.parametrize(
    ("place", "kind", "fate"),
    [
        *((f"users.{name}", "text", "left out") for name in ("passwordHash", "encrypted_password", "remember_token")),
        *((f"users.{name}", "text", "left out") for name in ("otp_seed", "SecurityStamp", "license_key", "session_id")),
        ("users.pin", "integer", "left out"),
        ("users.birth_date", "date", "left out"),
        ("users.raw_user_meta_data", "jsonb", "left out"),
        ("app_settings.value", "text", "left out"),
        ("users.Email", "text", "email"),
        ("users.contact_email_address", "text", "email"),
        ("users.telephone", "text", "last4"),
        ("users.card_number", "text", "last4"),
        ("users.ssn", "integer", "hash"),
        ("users.address2", "text", "hash"),
        ("users.last_seen_from", "inet", "hash"),
        *((f"users.{name}", "integer", "shown") for name in ("token_id", "address_id", "emails_sent", "total_tokens")),
        ("users.credential_id", "uuid", "shown"),
        ("users.password_changed_at", "date", "shown"),
        ("users.mfa_enabled", "boolean", "shown"),
        ("app_settings.key", "text", "shown"),
        *((f"users.{name}", "text", "shown") for name in ("first_name", "sort_key", "keyword", "shipping_method")),
    ],
)
def test_a_column_is_judged_by_its_name_type_and_table(place, kind, fate):
    name, column = place.split(".")
    guess = sensitive.of_column(table(name), column, sensitive.ColumnType(TYPES[kind], kind))
    assert ((guess.mask or "left out") if guess else "shown") == fate
