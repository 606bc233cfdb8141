"""Declares imports to the registry."""

from dataclasses import replace

from countersign.calls.tools import PROPOSERS, Access, Argument, Tool
from countersign.features.feature import Feature
from countersign.features.imports import files, kind, records, steps, uploads
from countersign.policy import limits
from countersign.policy.limits import Limit

_TABLE = Argument("table_name", "The table, named as in SQL.", characters=300)
_DATA = Argument("data", "CSV or tab-separated text, with a header that names the columns.")
_FILE_NAME = Argument("file_name", "The name that the file is stored under.", characters=200)
_UPLOAD_ID = Argument("upload_id", "From the reply to the first piece.", characters=100)
_WHY = Argument("summary", "Why, for a person to read.", default="NULL", characters=limits.NOTE_CHARACTERS)
_SPELLING = (
    Argument("date_order", "DMY, MDY or YMD, if dates such as 03/04/2027 are ambiguous.", default="NULL", characters=9),
    Argument("decimal_mark", "A point or a comma, if numbers such as 1,234 are ambiguous.", default="NULL"),
)
_IMPORT_OPTIONS = (
    Argument(
        "key_columns",
        "The columns that match a line with a row. By default the primary key. An empty list adds every line.",
        "text[]",
        "NULL",
        characters=10_000,
    ),
    *_SPELLING,
    Argument(
        "column_map",
        'Headings to translate or to leave out, as in {"Preis": "price", "Notes": null}.',
        "jsonb",
        "NULL",
        characters=100_000,
    ),
    _WHY,
    Argument("update_only", "Add no row, and skip the lines that match none.", "boolean", "false"),
)
_IMPORTED = "as `propose_write`, with `added`, `updated`, `unchanged`, any `skipped`, `key_columns` and `summary`"

_TOOLS = [
    Tool(
        records.import_records,
        PROPOSERS,
        "Propose to add and update rows of one table from CSV or tab-separated text, and get a preview. "
        "Nothing is saved unless the reply's state is committed; its `next` says what to do.",
        _IMPORTED,
        (_TABLE, _DATA, *_IMPORT_OPTIONS),
        tailor=steps.if_may_import,
    ),
    Tool(
        uploads.import_piece,
        Access("writers", effect="records", switch="writes"),
        "Send one piece of a file with more rows than import_records takes. The first has table_name, the options and "
        "the header. After the last, call propose_import_backfill.",
        "`upload_id`, `next_piece`, and the `rows` so far",
        (
            Argument("data", "The next text. It may end anywhere.", "text", "NULL", uploads.PIECE_CHARACTERS),
            replace(_UPLOAD_ID, default="NULL"),
            Argument("piece", "Its number, from 1.", "bigint", "1"),
            replace(_TABLE, default="NULL"),
            *(option for option in _IMPORT_OPTIONS if option is not _WHY),
        ),
        tailor=uploads.if_may_upload,
    ),
    Tool(
        uploads.propose_import_backfill,
        PROPOSERS,
        "Propose to import the pieces that you have sent. It is previewed and, once an approver agrees, committed in "
        "batches in the background. Follow it with check_proposal.",
        "as `propose_backfill`, with `summary` and `key_columns`",
        (_UPLOAD_ID, _WHY),
        tailor=uploads.if_may_upload,
    ),
    Tool(
        files.list_files,
        Access("writers"),
        "List the files that have been stored for you to import, with the beginning of each.",
        "`files`, each with `file_name`, `begins`, `bytes`, `stored_by` and `expires_at`",
        tailor=steps.if_may_import,
    ),
    Tool(
        files.import_file,
        PROPOSERS,
        "As import_records, from a file that has been stored for you.",
        _IMPORTED,
        (_TABLE, _FILE_NAME, *_IMPORT_OPTIONS),
        tailor=steps.if_may_import,
    ),
    Tool(
        files.store_file,
        Access("none", approvers=True, effect="records"),
        "Store CSV or tab-separated text for an agent to import by name. It replaces a file of the same name.",
        "`file_name`, `bytes`, `expires_at`",
        (Argument("agent", "The agent's name.", characters=300), _FILE_NAME, _DATA, *_SPELLING),
    ),
]

IMPORTS = Feature(
    "imports",
    _TOOLS,
    kinds=[kind.Import],
    limits=[Limit("import_rows", 1000, 0, 1_000_000, "Rows in one import.")],
    upkeep="maintain_imports",
    erasure="forget_file",
)
