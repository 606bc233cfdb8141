"""Nothing leaves the public surface, and nothing joins it unnoticed."""

import os
from pathlib import Path

from tests.acceptance.surface import survey

LIST = Path(__file__).with_name("surface.txt")


def test_the_public_surface_is_the_one_checked_in(new_db):
    listed, found = set(LIST.read_text().splitlines()), survey.everything(new_db().install())
    if os.environ.get("UPDATE_SURFACE"):
        # Only ever adds. What has been released stays, so that an update can't hide a loss.
        listed |= found
        LIST.write_text("".join(f"{line}\n" for line in sorted(listed)))
    gone, new = sorted(listed - found), sorted(found - listed)
    assert not gone, "\n".join(["Users rely on these, and they are gone or changed. Bring them back:", *gone])
    assert not new, "\n".join(["To make these public: UPDATE_SURFACE=1 make test ARGS=tests/acceptance/surface", *new])
