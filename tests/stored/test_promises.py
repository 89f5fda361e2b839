"""A store loses no paid answer, passes off no old one, and reveals no more than the caller's type shows."""

import gc
import hashlib
import json
import multiprocessing
import os
import stat
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from pathlib import Path
from typing import Annotated
from unittest import mock

import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, Secret, SecretStr, create_model

from jsonrail import (
    Client,
    ConfigError,
    InvalidOutput,
    Limits,
    Local,
    Quoted,
    Remote,
    Runaway,
    SyncClient,
    Task,
    Truncated,
    Usage,
)
from jsonrail._bulk.store import Store
from jsonrail._calls._ask import ask
from jsonrail._calls._question import Question
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._outputs._output import compile_output
from jsonrail._sources import Source
from jsonrail._types._options import Settings
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.stored import jobs
from tests.stored.test_machine import disk_with_room_for

CARD = "4000111122223333"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def run(store):
    def run(backend, prompts, output, **options):
        with SyncClient(backend, max_attempts=1) as client:
            return client.map(prompts, output, store=store, **options)

    return run


def records(store):
    return [json.loads(line) for line in store.read_text().splitlines()]


# No answer is lost


def test_a_disk_without_room_for_a_copy_blocks_nothing(run, store):
    backend, tasks = ScriptedBackend("[1]"), [Task(f"Prompt {number}", id=number) for number in range(40)]
    run(backend, tasks, list[int])
    store.write_bytes(store.read_bytes() * 2 + b'{"version": 3, "id"')
    with disk_with_room_for(1000):
        assert [outcome.value for outcome in run(backend, tasks, list[int])] == [[1]] * 40
    assert (len(backend.requests), list(store.parent.iterdir())) == (40, [store])


def test_the_lock_is_held_while_the_file_is_replaced(run, monkeypatch):
    def replace_and_intrude(source, target, replace=os.replace):
        replace(source, target)
        with pytest.raises(ConfigError, match="Another batch") as refusal:
            run(ScriptedBackend("[3]"), ["Intruder"], list[int])
        refusals.append(refusal)

    refusals = []
    run(ScriptedBackend("[1]"), [Task("Old", id=1)], list[int])
    monkeypatch.setattr(os, "replace", replace_and_intrude)
    run(ScriptedBackend("[2]"), [Task("New", id=1)], list[int])
    assert len(refusals) == 1


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded:DeprecationWarning")
def test_a_worker_that_was_forked_during_a_run_does_not_keep_the_lock(run):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        run(ScriptedBackend("[1]"), ["One"], list[int], check=lambda value: pool.submit(all, value).result())
        assert len(run(ScriptedBackend("[1]"), ["One", "Two"], list[int])) == 2


def test_an_answer_outlasts_a_stricter_check_that_nothing_passes(run, store):
    backend = ScriptedBackend("[1]", "[2]")
    outcomes = [run(backend, ["Go"], list[int], check=check)[0] for check in (None, lambda _: False, None)]
    assert [getattr(outcome, "value", None) for outcome in outcomes] == [[1], None, [1]]
    assert (len(backend.requests), [record["value"] for record in records(store)]) == (2, [[1]])


@pytest.mark.anyio
async def test_the_answer_to_a_part_is_kept_until_the_whole_has_one(store):
    backend, output = ScriptedBackend("[1]"), compile_output(list[int])
    whole, part = (Question.of(text, output, Settings()) for text in ("Whole", "Part"))
    found = []
    for _ in range(2):
        opened = Store(store)
        await opened.open(output, Settings(), backend)
        place = opened.place_of(0, Task("Whole"), whole).of_part(part)
        found.append(await opened.find(place, part))
        opened.keep(place, part, found[-1] or await ask(part, [Endpoint(backend)]))
        await opened.finish()
        opened.close()
    assert (found[0], found[1].data, len(backend.requests)) == (None, [1], 1)
    await Client(backend).map(["Whole"], output, store=store)
    assert ["part_of" in record for record in records(store)] == [False]


# No old answer passes as new


def test_a_change_to_the_backend_or_to_any_option_is_noticed(run):
    with ScriptedServer("[1]") as server:

        def remote(adapter):
            return Remote("m", base_url=server.base_url, extra_body={"lora_path": adapter})

        run(remote("support"), ["Go"], list[int])
        with pytest.raises(ConfigError, match="the backend's extra_body"):
            run(remote("legal"), ["Go"], list[int])
        with pytest.raises(ConfigError, match="schema_in_prompt"):
            run(remote("support"), ["Go"], list[int], schema_in_prompt=False)
        for _ in range(2):
            run(remote("support"), [Task("Go", schema_in_prompt=False)], list[int])
    assert len(server.requests) == 2


def test_another_revision_of_a_local_model_is_noticed(run):
    backend = ScriptedBackend("[1]")
    with mock.patch.object(ScriptedBackend, "options", Local("m", revision="v1").options):
        run(backend, ["Go"], list[int])
    with pytest.raises(ConfigError, match=r"another value of the backend's revision\."):
        run(Local(backend.model or backend.name, revision="v2"), ["Go"], list[int])


def test_after_an_upgrade_a_type_is_compared_by_its_declarations(run, store):
    backend = ScriptedBackend(jobs.ORDER)
    run(backend, ["Go"], jobs.Order)
    store.write_text(json.dumps(records(store)[0] | {"shown_key": "other", "shown_by": "pydantic-2.10"}))
    run(backend, ["Go"], jobs.Order)
    assert len(backend.requests) == 1
    with pytest.raises(ConfigError, match="another schema"):
        run(backend, ["Go"], jobs.Post)


PROGRAM_WITH_SETS = """
from jsonrail import SyncClient
from jsonrail.testing import ScriptedBackend

tags = {"tea", "jam", "scones", "oslo"}
output = {"type": "array", "items": {"enum": list(tags)}}
with SyncClient(ScriptedBackend('["tea"]'), examples=[("All of them", tags)]) as client:
    print(len(client.map(["Tea"], output, store="run.jsonl")[0].attempts))
"""


def test_a_program_with_sets_resumes_its_own_store_in_another_process(tmp_path):
    command = [sys.executable, "-c", PROGRAM_WITH_SETS]
    printed = [
        subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    ]
    assert list(map(int, printed)) == [1, 0]


@pytest.mark.parametrize(
    ("reply", "error", "name", "low", "lower", "higher"),
    [
        (Reply("[1, ", finish="length"), Truncated, "max_tokens", 5, 4, 500),
        (Reply("[1, 2]"), Runaway, "limits", Limits(size=4), Limits(size=3), Limits(size=50)),
        (Reply("[1, 2,]"), InvalidOutput, "repair", False, False, True),
    ],
)
def test_an_error_is_asked_again_once_its_limit_is_raised(run, reply, error, name, low, lower, higher):
    backend = ScriptedBackend(reply, "[1, 2]")
    first, second, third = (run(backend, ["Go"], list[int], **{name: limit})[0] for limit in (low, lower, higher))
    assert (isinstance(first, error), isinstance(second, error), third.value) == (True, True, [1, 2])
    assert len(backend.requests) == 2


def test_batch_holds_a_stored_value_to_todays_validators(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    shown = []
    for validator in (lambda count: count, lambda count: count * 10, lambda count: count if count > 2 else int("x")):
        monkeypatch.setattr(jobs, "Count", create_model("Count", n=Annotated[int, AfterValidator(validator)]), False)
        monkeypatch.setitem(jobs.BATCHES, "count", (3, "rows.csv", '{"n": 2}', ["-s", "tests.stored.jobs:Count"]))
        _, requests = jobs.run_batch("count", store, "--csv", "values.csv", "--max-attempts", "1")
        shown.append((requests, Path("values.csv").read_text().splitlines()[1]))
    assert shown == [(2, "1,red,,2"), (0, "1,red,,20"), (1, "1,red,InvalidOutput,")]


class Line(BaseModel):
    total: int = Field(validation_alias="sum")
    key: uuid.UUID = Field(default_factory=uuid.uuid4, serialization_alias="id")
    note: str = ""


def test_a_result_comes_back_equal_with_its_generated_values_repairs_and_evidence(run):
    backend = ScriptedBackend('```json\n[{"sum": 5,}, {"sum": 6}]\n```')
    [first], [second] = (run(backend, ["5 and 6"], list[Line], evidence=True) for _ in range(2))
    assert (second.value, second.repairs, second.evidence) == (first.value, first.repairs, first.evidence)
    assert (len(backend.requests), "/0" in [repair.pointer for repair in second.repairs]) == (1, True)


class Trip(BaseModel):
    city: Annotated[str | None, Quoted()]


def test_a_value_that_was_left_out_is_still_doubtful_when_it_comes_back(run):
    backend = ScriptedBackend('{"city": "Quito"}')
    [first], [second] = (run(backend, ["We stayed at home."], Trip) for _ in range(2))
    assert (second.doubtful(), second.evidence, len(backend.requests)) == (["/city"], first.evidence, 1)
    assert [(each.pointer, each.doubt, each.written) for each in second.repairs] == [("/city", "/city", "Quito")]


def test_batch_shows_that_doubt_without_being_asked_for_evidence(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    monkeypatch.setitem(jobs.BATCHES, "trip", (3, "rows.csv", '{"city": "Quito"}', ["-s", f"{__name__}:Trip"]))
    for _ in range(2):
        printed, _ = jobs.run_batch("trip", store, "--csv", "values.csv")
        assert "where a value was left out: 1" in printed
        assert Path("values.csv").read_text().splitlines()[1] == "1,red,,/city,"
    assert records(store)[0]["repaired"][0]["pointer"] == "/city"


def test_a_stored_string_is_not_repaired_a_second_time(run):
    backend = ScriptedBackend(r'["a\u000aew \u000crac"]')
    [first], [second] = (run(backend, [r"Copy \new and \frac."], list[str]) for _ in range(2))
    assert (second.value, len(backend.requests)) == (first.value, 1)


# The file reveals no more than the type shows


def mask(number):
    return "****" + number[-4:]


@pytest.mark.parametrize(
    "fields",
    [
        {"card": Annotated[str, AfterValidator(mask)]},
        {"card": Annotated[str, Field(pattern=r"^\d+$"), AfterValidator(mask)]},
        {"card": Annotated[str, AfterValidator(lambda number: hashlib.sha256(number.encode()).hexdigest())]},
        {"card": Annotated[str, Quoted(), PlainSerializer(mask)]},
        {"card": (str, Field(exclude=True))},
        {},
    ],
)
def test_what_a_type_hides_is_not_in_the_file_and_still_comes_back(run, store, fields):
    backend = ScriptedBackend(json.dumps({"card": CARD, "due": "2026-01-05"}))
    output = create_model("Payment", due=date, **fields)
    [first], [second] = (run(backend, [f"Pay with {CARD}."], output, evidence=True) for _ in range(2))
    assert (second.value, second.evidence, len(backend.requests)) == (first.value, first.evidence, 1)
    assert (CARD in store.read_text(), stat.S_IMODE(store.stat().st_mode)) == (False, 0o600)


def test_the_reason_for_a_rejection_does_not_reveal_it_either(run, store):
    def known(number):
        raise ValueError(f"{number} is unknown.")

    backend, output = ScriptedBackend(f'["{CARD}"]'), list[Annotated[str, AfterValidator(known)]]
    [first], [second] = (run(backend, [CARD], output) for _ in range(2))
    assert (CARD in str(first), str(second), CARD in store.read_text()) == (True, str(first), False)


def test_a_damaged_seal_is_asked_again(run, store):
    backend = ScriptedBackend('{"euros": 2}')
    run(backend, ["Go"], jobs.Price)
    store.write_text(json.dumps(records(store)[0] | {"sealed": "A" * 40}))
    assert (run(backend, ["Go"], jobs.Price)[0].value.cents, len(backend.requests)) == (200, 2)


@pytest.mark.parametrize("output", [jobs.Login, list[SecretStr | None], dict[str, Secret[int]]])
def test_a_secret_is_refused_before_any_request(run, output):
    backend = ScriptedBackend("[]")
    with pytest.raises(ConfigError, match="Secret"):
        run(backend, ["Make one up."], output)
    assert backend.requests == []


# Memory and the event loop


@pytest.mark.parametrize("reply", ['["Olso"]', '["Oslo"]'])
def test_a_failed_outcome_keeps_no_index_of_its_source(run, reply):
    output = Annotated[list[Annotated[str, Quoted()]], Field(min_length=1), AfterValidator(lambda _: int("x"))]
    [error] = run(ScriptedBackend(reply), ["To Oslo, for this test alone."], output)
    gc.collect()
    sources = [each.text for each in gc.get_objects() if type(each) is Source]
    assert (isinstance(error, InvalidOutput), "To Oslo, for this test alone." in sources) == (True, False)


def test_a_stored_answer_is_not_looked_up_in_its_source_again(run, monkeypatch):
    backend, output = ScriptedBackend('["Oslo"]'), list[Annotated[str, Quoted()]]
    run(backend, ["To Oslo."], output)
    monkeypatch.delattr(Source, "find")
    monkeypatch.delattr(Source, "spellings")
    assert (run(backend, ["To Oslo."], output)[0].value, len(backend.requests)) == (["Oslo"], 1)


@pytest.mark.anyio
async def test_a_long_stored_reply_is_validated_off_the_event_loop(store):
    def note_thread(_):
        threads.append(threading.get_ident())

    threads, backend = [], ScriptedBackend(Reply("[1]", usage=Usage(10, 50_000)))
    for _ in range(2):
        await Client(backend).map(
            ["Go"], Annotated[list[int], AfterValidator(note_thread)], store=store, check=note_thread
        )
    validating, checking = threads[-2:]
    assert (validating != checking, len(backend.requests)) == (True, 1)
