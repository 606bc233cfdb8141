"""Guesses from names and types which tables and columns hold credentials or personal data. It reads no row.

The draft of a policy leaves them out or masks them, and apply warns when an agent newly reaches one.
"""

import re
from typing import NamedTuple

from countersign.admin.catalog import Relation
from countersign.db.session import Session


class Guess(NamedTuple):
    reason: str
    is_secret: bool
    mask: str | None = None  # one that makes the column safe to show


class ColumnType(NamedTuple):
    category: str  # pg_type.typcategory
    name: str


def _any_of(words: str) -> re.Pattern[str]:
    """For names that have been split into words. A plural counts too."""
    return re.compile(rf"\b(?:{words})s?\b")


_SECRET_SCHEMAS = {"auth", "vault", "pgsodium", "pgbouncer", "cron", "net", "supabase_functions"}
_SECRET_TABLE = re.compile(
    r"credential|secret(?!ar)|password|passkey|webauthn|authenticator|oauth|openid|\boidc|\b[th]?otp|\bmfa|\b2fa"
    r"|two ?factor|(api|access|signing|private|ssh|encryption|data ?protection) ?key|\bjwk|magic ?link"
    r"|(recovery|backup) ?code|auth ?token|social ?(token|app|auth)"
)
# Such a table may be a training session or a token in a game. Its columns decide.
_DOUBTFUL_TABLE = re.compile(r"session|token|verification|confirmation|nonce|\bcache|\bkeys?\b|\blogins\b")
_TELLING_COLUMN = _any_of(
    r"key|token|secret|digest|hash|jti|sid|sess|data|payload|value|code|bytes|user agent|expir\w*|session id|series"
)
# These keep copies of other tables' rows, or of the arguments of background jobs.
_COPYING_TABLE = re.compile(
    r"audit|admin ?log|log ?entr|\bversions?\b|activity ?log|\bjobs?\b|task ?(result|meta)|outbox|logged actions"
)
_COPYING_COLUMN = _any_of(
    r"object( repr| changes)?|changes|change message|serialized data|(old|new|row) (data|value|record)|changed field"
    r"|properties|payload|handler|arg|kwarg|argument|serialized param"
)

_SECRET_EVEN_AS_A_NUMBER = _any_of(r"pin|[th]?otp|cvv|cvc|passcode|password")
_SECRET = re.compile(
    r"pass(word|wd|phrase|code)|secret(?!ar)|token|credential|encrypted|ciphertext|(api|private|access|session)key"
    r"|(recovery|backup|verification|confirmation|reset|activation|auth|access|invite|security) ?(code|stamp|answer)"
    r"|session ?id|connection string|database url|webhook url"
    r"|\b(pwd|pw|pass|salt|hash|digest|pin|[th]?otp|mfa|cvv|cvc|seed|key|keys|jwt|nonce|cookies?|dsn|authorization)\b"
)
_HARMLESS_KEY = _any_of(r"(sort|partition|foreign|primary|natural|business|lookup|group|translation|cache) key")
_SETTINGS_TABLE = re.compile(r"setting|config|constance|\boptions?\b|preference|\bparameters?\b|\bvariables?\b")
_FREE_FORM = _any_of(r"raw|extra|meta ?data|meta|payload|setting|config\w*|header|param|auth|request|response")

_PERSONAL = [
    (re.compile(r"\be ?mail(?! (subject|body|template|type|status|format))"), "an email address", "email"),
    (re.compile(r"phone(?! type)|\b(mobile|fax|tel|msisdn)\b"), "a phone number", "last4"),
    (
        re.compile(r"(card|account|routing) ?(number|num|no)\b|credit ?card|\b(card|iban|pan)$"),
        "a card or account number",
        "last4",
    ),
    (
        re.compile(r"\b(ssn|nino|tin)\b|social security|passport|(tax|national) ?(id|number)|licen[cs]e (number|no)"),
        "an identity number",
        "hash",
    ),
    (re.compile(r"\b(ip|ip ?addr(ess)?|remote addr)\b"), "a network address", "hash"),
    (re.compile(r"address(?! type)|\bstreet|(post|postal|zip) ?code|\bzip\b"), "a postal address", "hash"),
]
# These have too few different values for a hash to hide them.
_PRIVATE = re.compile(r"birth|\bdob\b|salary|\bwage|\b(gender|sex|race)\b|ethnic|religio|diagnos|medical")


def types_of(db: Session, relations: list[Relation]) -> dict[tuple[int, str], ColumnType]:
    rows = db.rows(
        """SELECT attrelid::bigint AS oid, attname::text AS name, typcategory::text AS category,
                  coalesce(nullif(typbasetype, 0), atttypid)::regtype::text AS type
           FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = ANY ($1::oid[]) AND attnum > 0""",
        [str(relation.oid) for relation in relations],
    )
    return {(row["oid"], row["name"]): ColumnType(row["category"], row["type"]) for row in rows}


def of_table(relation: Relation) -> Guess | None:
    name, columns = _words(relation.bare_name), [_words(column) for column in relation.columns]
    if relation.schema in _SECRET_SCHEMAS:
        return Guess(f"the schema {relation.schema} is known to hold credentials", True)
    if _SECRET_TABLE.search(name):
        return Guess("its name says that it holds credentials", True)
    if _DOUBTFUL_TABLE.search(name) and any(map(_TELLING_COLUMN.search, columns)):
        return Guess("its name and columns say that it holds sessions or tokens", True)
    if _COPYING_TABLE.search(name) and any(map(_COPYING_COLUMN.search, columns)):
        return Guess("it seems to keep copies of other tables' values", True)
    return None


def of_column(relation: Relation, column: str, kind: ColumnType) -> Guess | None:
    table, name = _words(relation.bare_name), _words(column)
    is_number = kind.category == "N"
    # Whether and when a password was set says nothing of it, and neither does the number of a row in another table.
    if kind.category == "B" or (name.endswith(" id") and (is_number or kind.name == "uuid") and "tax" not in name):
        return None
    if _PRIVATE.search(name):
        return Guess("looks like private personal data", False)
    if kind.category in ("D", "T", "E"):
        return None
    if _SECRET_EVEN_AS_A_NUMBER.fullmatch(name.rpartition(" ")[2]) or (not is_number and _is_secret(table, name)):
        return Guess("looks like a credential", True)
    if kind.name in ("json", "jsonb", "bytea") and (kind.name == "bytea" or _FREE_FORM.search(name)):
        return Guess("could hold anything", False)
    if kind.category == "I":
        return Guess("looks like a network address", False, "hash")
    for pattern, what, mask in _PERSONAL:
        if pattern.search(name) and not (is_number and re.search(r"\b(count|total|sent|limit|quota)\b|s$", name)):
            return Guess(f"looks like {what}", False, mask if kind.category in ("S", "N") else None)
    return None


def _is_secret(table: str, column: str) -> bool:
    if _SETTINGS_TABLE.search(table):
        # A setting's key is its name. Its value may be the password of another system.
        return column != "key" and bool(column.endswith(("value", "val")) or _SECRET.search(column))
    return bool(_SECRET.search(column)) and not _HARMLESS_KEY.search(column)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])\d+|[\W_]+", " ", name).lower().strip()
