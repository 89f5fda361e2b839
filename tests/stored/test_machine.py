"""Runs, edits, kills, full disks and a second process in any order, against a model of what the store must hold."""

import json
import os
import resource
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import anyio
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from jsonrail import Client, ConfigError, JsonrailError, Task
from jsonrail.testing import Reply, ScriptedBackend

pytestmark = pytest.mark.filterwarnings("ignore:This process.*is multi-threaded:DeprecationWarning")

IDS = st.sampled_from("abcd")
#: The server answers the first three, always rejects "refused" and gives no valid reply to "garbled". `None` is an
#: input that cannot be used, such as a file that is missing for a moment.
PROMPTS = st.sampled_from(["one", "two", "three", "refused", "garbled", None])
ANSWERABLE = ("one", "two", "three")


@contextmanager
def disk_with_room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python would keep the half of a module's cached bytecode that fits.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def in_another_process(work):
    """Run `work` in a fork, and return its exit status: what it returns, or minus the signal that killed it."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    status = 99
    try:
        status = work()
    finally:
        os._exit(status)


class StoreMachine(RuleBasedStateMachine):
    """Each answer is a number that the server gives only once, so a value shows which request paid for it."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "run.jsonl")
        self.inputs = {"a": "one", "b": "two"}
        #: The model: the answer that must be stored for each id and prompt, oldest first.
        self.stored = {}
        self.next_number = 1
        #: The caller's check rejects these.
        self.rejected = set()

    def teardown(self):
        self.folder.cleanup()

    def due(self):
        """Return the answers that a run must pay for now, in order."""
        answerable = [task for task in self.inputs.items() if task[1] in ANSWERABLE]
        missing = [task for task in answerable if task not in self.stored or self.stored[task] in self.rejected]
        return {task: number for number, task in enumerate(missing, self.next_number)}

    def note_stored(self, answers):
        for task, number in answers.items():
            self.stored.pop(task, None)
            self.stored[task] = number
        self.next_number += 10

    def note_complete(self):
        order = list(self.stored)
        for index, (name, prompt) in enumerate(order):
            if (name, self.inputs.get(name)) in order[index + 1 :]:
                del self.stored[name, prompt]

    def run(self, before_answer=lambda count: None, **options):
        self.paid = []

        def reply(request):
            prompt = request.messages[-1]["content"]
            if prompt not in ANSWERABLE:
                return Reply(status=400) if prompt == "refused" else Reply("[", finish="length")
            before_answer(len(self.paid))
            self.paid.append(self.next_number + len(self.paid))
            return f"[{self.paid[-1]}]"

        client = Client(ScriptedBackend(reply), max_attempts=1, check=lambda value: value[0] not in self.rejected)
        tasks = [Task(prompt, id=name) for name, prompt in self.inputs.items()]
        return anyio.run(lambda: client.map(tasks, list[int], store=self.path, concurrency=1, **options))

    def run_to_the_end(self, *arguments, **options):
        due = self.due()
        self.check_complete_run(due, self.run(*arguments, **options))

    def check_complete_run(self, due, outcomes):
        assert self.paid == list(due.values())
        self.note_stored(due)
        self.note_complete()
        values = [None if isinstance(outcome, JsonrailError) else outcome.value[0] for outcome in outcomes]
        assert values == [self.stored.get(task) for task in self.inputs.items()]
        assert list(self.path.parent.iterdir()) == [self.path]

    @rule(name=IDS, prompt=PROMPTS)
    def edit(self, name, prompt):
        self.inputs[name] = prompt

    @rule(name=IDS)
    def remove(self, name):
        self.inputs.pop(name, None)

    @precondition(lambda self: self.stored)
    @rule(index=st.integers(0, 9))
    def make_the_check_stricter(self, index):
        self.rejected.add(list(self.stored.values())[index % len(self.stored)])

    @rule(retry_failed=st.booleans())
    def run_whole(self, retry_failed):
        self.run_to_the_end(retry_failed=retry_failed)
        records = [json.loads(line) for line in self.path.read_text().splitlines()]
        assert sorted(record["value"][0] for record in records if "value" in record) == sorted(self.stored.values())

    @precondition(lambda self: self.due())
    @rule(answers=st.integers(0, 3), torn=st.integers(0, 30))
    def get_killed(self, answers, torn):
        due = self.due()
        answers %= len(due)

        def die(count):
            if count == answers:
                with self.path.open("ab") as file:
                    file.write(b'{"version": 3, "id": "a", "value": [0]'[:torn])
                os.kill(os.getpid(), signal.SIGKILL)

        assert in_another_process(lambda: self.run(die)) == -signal.SIGKILL
        self.note_stored(dict(list(due.items())[:answers]))

    @precondition(lambda self: self.path.exists())
    @rule(room=st.integers(0, 1500))
    def run_on_a_full_disk(self, room):
        due = self.due()
        try:
            with disk_with_room_for(self.path.stat().st_size + room):
                outcomes = self.run()
        except OSError as error:
            handed_out = {each.value[0] for each in vars(error)["outcomes"].values() if hasattr(each, "value")}
        else:
            self.check_complete_run(due, outcomes)
            return
        assert handed_out >= set(self.paid)
        written = self.numbers_in_the_file()
        assert written >= set(self.paid[:-1])
        self.note_stored({task: number for task, number in due.items() if number in written})

    @precondition(lambda self: self.due())
    @rule()
    def meet_a_second_process(self):
        def try_to_run():
            with pytest.raises(ConfigError, match="Another batch"):
                anyio.run(lambda: Client(ScriptedBackend("[0]")).map(["intruder"], list[int], store=self.path))
            return 0

        statuses = []

        def start_one(count):
            # A thread of its own has no running event loop.
            with ThreadPoolExecutor(1) as thread:
                statuses.append(thread.submit(in_another_process, try_to_run).result())

        self.run_to_the_end(start_one)
        assert set(statuses) == {0}

    def numbers_in_the_file(self):
        whole_lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return {record["value"][0] for record in map(json.loads, whole_lines) if "value" in record}

    @invariant()
    def no_paid_answer_is_lost(self):
        assert self.numbers_in_the_file() >= set(self.stored.values())


TestStoreMachine = StoreMachine.TestCase
TestStoreMachine.settings = settings(max_examples=25, stateful_step_count=20, deadline=None, derandomize=True)
