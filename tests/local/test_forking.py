"""A `Local` in a forked process, as under gunicorn --preload, Celery or multiprocessing."""

import os

import pytest

from tests.local.test_engine import run_program

PROGRAM = """
import os, threading, torch
from jsonrail import Choice, ConfigError, SyncClient, Timeouts
from jsonrail.backends._local.loading import _load

torch.set_num_threads(2)
local = Local(sys.argv[1], device="cpu")
client = SyncClient(local, max_attempts=1, timeouts=Timeouts(first_token=30))

def ask():
    try:
        return client.structured("Is snow white?" * 30, Choice("yes", "no")) in ("yes", "no")
    except ConfigError as error:
        return "forked while" in str(error) and "refused"

def in_child():
    if not os.fork():
        print("child", ask(), flush=True)
        anyio.run(local.aclose)
        os._exit(0)
    os.wait()

load, has_started, may_go_on = _load.load_engine, threading.Event(), threading.Event()
_load.load_engine = lambda config: has_started.set() or (may_go_on.wait() and load(config))
loading = threading.Thread(target=anyio.run, args=[local.load])
loading.start()
has_started.wait()
in_child()
may_go_on.set()
loading.join()
print("parent", ask(), flush=True)
in_child()
print("parent", ask(), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_loads_its_own_engine_unless_it_was_made_during_a_load(folder):
    done = run_program(PROGRAM, str(folder))
    assert done.stdout.splitlines() == ["child refused", "parent True", "child True", "parent True"], done.stderr
