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


def corpus(name):
    """The records of one public corpus, from the folder that JSONRAIL_CORPORA names."""
    path = Path(os.environ.get("JSONRAIL_CORPORA", ""), f"{name}.jsonl.gz")
    if not path.is_file():
        missing(f"set JSONRAIL_CORPORA to a folder that holds {path.name}")
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
