"""Compare the public API of this tree with that of the last release, and exit with status 1 if it breaks it."""

import argparse
import sys

from tests.compat.breaks import breaking_changes
from tests.support import release

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--against", default=release.RELEASE, metavar="COMMIT")
commit = parser.parse_args().against

with release.unpacked(commit) as old_tree:
    breaks = breaking_changes(old_tree, release.ROOT)
if breaks:
    sys.exit("\n".join(breaks))
print(f"The public API is compatible with {commit}.")
