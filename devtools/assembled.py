"""Prints the SQL that an install applies, for a linter to read. With --service, that of the service host."""

import sys

from agentctl.installer.assembly import ROOT, assemble, for_service

if __name__ == "__main__":
    print("SET LOCAL search_path = pg_catalog, pg_temp; CREATE SCHEMA countersign;")  # as the installer begins
    for path in sorted(ROOT.glob("migrations/versions/*/*.sql")):
        print(path.read_text(encoding="utf-8"))
    prefix = "countersign_00000000"
    print(for_service(prefix, "00") if "--service" in sys.argv else assemble(prefix, "library", "dependencies", "00"))
