"""Files that past releases wrote resume whole. If this fails, users' files no longer open."""

import csv
import json
import shutil

import pytest

from jsonrail import JsonrailError
from tests.stored import jobs


def copies(kind):
    return pytest.mark.parametrize("file", sorted(jobs.FILES.glob(f"*-{kind}-*")), ids=lambda file: file.stem)


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def paid_for(path):
    return {record["key"]: record for record in lines(path) if record["attempts"]}


@copies("map")
def test_a_file_of_map_gives_what_a_new_run_gives_without_a_request(file, tmp_path):
    name, store = file.stem.split("-")[2], shutil.copy(file, tmp_path)
    resumed, requests = jobs.run_map(name, store)
    assert (requests, paid_for(tmp_path / file.name)) == (0, paid_for(file))

    fresh, _ = jobs.run_map(name, None)
    assert [type(outcome).__name__ for outcome in resumed] == ["Result"] * 3 + ["Truncated"]
    for old, new, record in zip(resumed, fresh, lines(file), strict=True):
        if isinstance(old, JsonrailError):
            continue
        if name == "model":
            assert str(old.value.key) == record["value"]["key"]
            new.value.key = old.value.key
        assert (old.value, type(old.value), old.evidence.keys()) == (new.value, type(new.value), new.evidence.keys())


@copies("batch")
def test_a_file_of_batch_resumes_whole_without_a_request(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, requests = jobs.run_batch(file.stem.split("-")[2], shutil.copy(file, tmp_path), "--csv", "values.csv")
    assert (requests, paid_for(tmp_path / file.name)) == (0, paid_for(file))

    stored = sorted(lines(file), key=lambda record: record["line"])
    assert f"{sum('value' in record for record in stored)} succeeded" in printed
    with open("values.csv", encoding="utf-8-sig", newline="") as table:
        errors = [row["error"] for row in csv.DictReader(table)]
    assert errors == [record.get("error", {}).get("type", "") for record in stored]
