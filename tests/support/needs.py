"""What a test needs from outside the repository."""

import gzip
import json
import os
from pathlib import Path

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def missing(reason):
    """Skip, unless the run has promised to provide everything."""
    if os.environ.get("JSONRAIL_NO_SKIP"):
        pytest.fail(f"{reason} (JSONRAIL_NO_SKIP is set)")
    pytest.skip(reason)


def corpus_path(name):
    """A file or folder among the public corpora. They are not in the repository, so any run may go without them."""
    folder = os.environ.get("JSONRAIL_CORPORA") or pytest.skip(f"set JSONRAIL_CORPORA to a folder that holds {name}")
    path = Path(folder, name)
    if not path.exists():
        missing(f"JSONRAIL_CORPORA names a folder without {name}")
    return path


def corpus(name):
    """The records of one public corpus."""
    with gzip.open(corpus_path(f"{name}.jsonl.gz"), "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
