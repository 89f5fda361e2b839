"""The last release, unpacked from git, so that this tree can be compared with it."""

import io
import subprocess
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE = "6218b2e"
SOURCE_FOLDERS = ("sdk", "schema_tools")


def source_folders(tree):
    """The folders from which a tree's two packages are imported."""
    return [str(Path(tree, folder)) for folder in SOURCE_FOLDERS]


@contextmanager
def unpacked(commit=RELEASE):
    """Give a temporary folder that holds the source of a commit. A shallow clone may lack that commit."""
    command = ["git", "archive", "--format=zip", commit, *SOURCE_FOLDERS]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        yield Path(folder)
