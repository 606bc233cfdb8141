"""The kind of proposal "import". Its rows are matched afresh for every preview and for the commit."""

import msgspec

from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.changes.kind import RowChange
from countersign.features.imports import destination, matching, writing
from countersign.features.imports.problems import Problems
from countersign.statements.prepare import Statement, prepare_writes


class Import(RowChange):
    name = "import"
    sql: str | None = None  # set by import_records, which has just matched the rows and need not do so again

    def statements(self, clock: str) -> list[Statement]:
        sql = self.sql or self.whole_sql()
        return prepare_writes(self.call, sql, clock, generated=True)

    def whole_sql(self) -> str:
        return _write(self.call, msgspec.convert(self.proposal.payload, matching.Batch))


def _write(call: Call, batch: matching.Batch) -> str:
    into, problems = destination.find(call, batch.table), Problems()
    if not set(batch.columns) <= into.fields.keys():
        raise Refusal(
            "out_of_scope", f"A column of the import is no longer in the scope of {batch.table}.", "Import it again."
        )
    matched = matching.match(call, into, batch, problems)
    problems.raise_any()
    return "\n".join(write.sql for write in writing.writes(into, batch, matched))
