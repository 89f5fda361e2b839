"""Blocking code: the caller's own code runs on its thread, and threads, forks and greenlets do each other no harm."""

import asyncio
import gc
import json
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from typing import Annotated

import anyio
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Discriminator, Field, PlainSerializer, create_model

from jsonrail import Abandoned, Client, ConfigError, Document, Remote, SyncClient, Tag, Tagged, Timeouts, Tools
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.support.threads import Witness, run_program

ONE = '{"value": 1}'


@pytest.fixture
def witness():
    return Witness()


@pytest.fixture
def Stop(witness):
    class Stop(BaseModel):
        depot: Annotated[str, AfterValidator(witness), PlainSerializer(witness)]

    return Stop


def remote(server, **arguments):
    return Remote("m", base_url=server.base_url, dialect="openai", **{"api_key": "k"} | arguments)


# Where the caller's code runs


@pytest.mark.parametrize("options", [{}, {"samples": 3}, {"evidence": True}, {"coerce": True}], ids=str)
def test_validators_run_on_the_callers_thread(witness, Stop, options):
    with SyncClient(ScriptedBackend('{"depot": "NW4"}')) as client:
        assert client.structured("To NW4.", Stop, **options).depot == "NW4"
    assert witness.saw_only_its_own_thread()


def test_so_do_those_of_a_large_type_a_tagged_text_and_a_document_in_parts(witness, Stop):
    large = create_model("Large", __base__=Stop, **{f"field{n}": (int, 0) for n in range(150)})
    long_text = Document.from_pages([f"Page {n} sends it to NW4. " * 60 for n in range(4)])
    for reply, prompt, output, options in [
        ('{"depot": "NW4"}', "Go", large, {}),
        ('Go <s>{"depot": "NW4"}</s>', "Go", Tagged(Tag("<s>", Stop, "</s>")), {}),
        ('{"depot": "NW4"}', long_text, Stop, {"part_tokens": 500, "check": witness}),
    ]:
        with SyncClient(ScriptedBackend(reply)) as client:
            result = client.generate(prompt, output, **options)
        assert witness.saw_only_its_own_thread()
    assert len(result.attempts) > 1


def test_so_does_every_other_kind_of_code_in_a_type(witness):
    class Lenient(Enum):
        A = "a"

        @classmethod
        def _missing_(cls, _):
            return witness(cls.A)

    class Initialised(BaseModel):
        def __init__(self, **fields):
            super().__init__(**witness(fields))

    class Finished(BaseModel):
        def model_post_init(self, context):
            witness(context)

    @dataclass
    class Record:
        def __post_init__(self):
            witness(self)

    class Described(BaseModel, json_schema_extra=lambda schema: witness(schema)):
        pass

    made = create_model("Made", depot=(str, Field(default_factory=lambda: witness("NW4"))))
    told_apart = Annotated[
        Annotated[int, pydantic.Tag("n")] | Annotated[str, pydantic.Tag("s")], Discriminator(lambda _: witness("n"))
    ]
    objects = [(output, "{}") for output in (Initialised, Finished, Record, Described, made)]
    for output, reply in [(Lenient, '"b"'), (told_apart, "1"), *objects]:
        with SyncClient(ScriptedBackend(f"[{reply}]")) as client:
            client.structured("Go", list[output])
        assert witness.saw_only_its_own_thread(), output


def test_so_do_the_check_the_hook_and_the_key_function(witness):
    with ScriptedServer(ONE) as server, SyncClient(remote(server, api_key=lambda: witness("key"))) as client:
        client.structured("Go", int, check=witness, on_attempt=witness)
    assert len(witness.visits) == 3
    assert witness.saw_only_its_own_thread()


def test_so_do_functions_as_an_output_and_as_tools(witness):
    def refund(order: Annotated[int, AfterValidator(witness)]):
        return witness(order)

    with SyncClient(ScriptedBackend('{"order": 7}')) as client:
        assert client.structured("Go", refund) == 7
    assert witness.saw_only_its_own_thread()
    with SyncClient(ScriptedBackend(Reply(tool_calls=[("refund", '{"order": 7}')]))) as client:
        assert len(client.structured("Go", Tools(refund)).calls) == 1
    assert witness.saw_only_its_own_thread()


@pytest.mark.parametrize("view", [lambda stream: stream.items(), lambda stream: stream.partials(typed=True)])
def test_so_do_the_validators_of_a_streams_views(witness, Stop, view):
    reply = json.dumps([{"depot": "A"}, {"depot": "B"}])
    with SyncClient(ScriptedBackend(reply)) as client, client.stream("Go", list[Stop]) as stream:
        assert list(view(stream))
    assert witness.saw_only_its_own_thread()


def test_so_do_the_inputs_of_a_map_and_the_validators_and_serializers_of_its_store(witness, Stop, tmp_path):
    class Query:
        """Django's has these three methods, and any of them makes the query."""

        def __len__(self):
            return witness(2)

        def __iter__(self):
            return map(witness, witness(["a", "b"]))

        def __aiter__(self):
            raise AssertionError("It would be read on another thread.")

    backend = ScriptedBackend('{"depot": "NW4"}')
    with SyncClient(backend) as client:
        for _ in range(2):
            results = client.map(Query(), Stop, store=tmp_path / "results.jsonl", check=witness)
            assert [result.value.depot for result in results] == ["NW4", "NW4"]
            assert witness.saw_only_its_own_thread()
    assert len(backend.requests) == 2


def test_the_validators_of_several_threads_run_at_the_same_time():
    everyone = threading.Barrier(6, timeout=60)
    output = Annotated[int, AfterValidator(lambda _: everyone.wait())]
    with SyncClient(ScriptedBackend("1")) as client, ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(lambda _: client.structured("Go", output), range(6))) == list(range(6))


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_a_call_inside_a_running_loop_runs_its_check_there(library):
    async def cell():
        client.structured("Go", int, check=lambda _: threads.append(threading.get_ident()))

    threads = []
    with ScriptedServer(ONE) as server, SyncClient(remote(server)) as client:
        anyio.run(cell, backend=library)
    assert threads == [threading.get_ident()]


def test_a_validator_may_run_an_async_client_of_its_own():
    def ask_again(_):
        return asyncio.run(Client(ScriptedBackend("2")).structured("Go", int, check=bool))

    with SyncClient(ScriptedBackend("1")) as client:
        assert client.structured("Go", Annotated[int, AfterValidator(ask_again)]) == 2


def test_a_validator_and_a_consumer_can_make_calls_while_others_hold_every_connection():
    with ScriptedServer(ONE) as server, SyncClient(remote(server, max_connections=1)) as client:
        output = Annotated[int, AfterValidator(lambda value: value + client.structured("Go", int))]
        with client.as_completed(["Go"] * 4, output) as outcomes:
            assert [result.value + client.structured("Go", int) for _, result in outcomes] == [3] * 4


def test_a_slow_consumer_does_not_spend_the_deadlines_of_the_calls_that_wait_for_it():
    with (
        SyncClient(ScriptedBackend("[1, 2, 3]"), timeouts=Timeouts(total=1)) as client,
        client.as_completed(["Go"] * 2, Annotated[list[int], AfterValidator(sorted)], check=bool) as outcomes,
    ):
        results = [next(outcomes)[1]]
        time.sleep(1.2)
        results += [result for _, result in outcomes]
    assert [result.value for result in results] == [[1, 2, 3]] * 2


# Interruptions


@pytest.fixture
def _takes_ctrl_c():
    """A shell starts a background job with SIGINT ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("_takes_ctrl_c")
def test_ctrl_c_hangs_up_reports_the_attempt_and_leaves_the_client_usable(witness):
    def serve(request):
        if "Wait" not in str(request.json):
            return ONE
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return Reply('{"val', fault="stall")

    attempts = []
    with ScriptedServer(serve) as server, SyncClient(remote(server)) as client:
        with pytest.raises(KeyboardInterrupt):
            client.structured("Wait", int, on_attempt=lambda attempt: attempts.append(witness(attempt)))
        assert server.wait_closed()
        assert client.structured("Go", int) == 1
    assert [type(attempt.error) for attempt in attempts] == [Abandoned]
    assert witness.saw_only_its_own_thread()


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
def test_an_interruption_in_one_function_of_a_map_keeps_the_others_from_running(interruption):
    def refund(order: int):
        refunded.append(order)
        raise interruption

    refunded = []
    with SyncClient(ScriptedBackend('{"order": 7}')) as client:
        with pytest.raises(interruption):
            client.map(["Go"] * 8, refund)
        assert client.structured("Go", dict[str, int]) == {"order": 7}
    assert refunded == [7]


def test_outcomes_do_not_end_in_silence_after_an_interruption_or_outside_their_block():
    def interrupt(value):
        # The first call may be checked while the block is still being entered.
        checked.append(value)
        if len(checked) > 1:
            raise KeyboardInterrupt

    checked = []
    with SyncClient(ScriptedBackend("1")) as client:
        outcomes = client.as_completed(["Go"] * 4, int, check=interrupt, concurrency=1)
        with outcomes as interrupted, pytest.raises(KeyboardInterrupt):
            list(interrupted)
        with client.as_completed(["Go"] * 4, int) as left:
            pass
        for outcomes in (interrupted, left):
            with pytest.raises(ConfigError, match="were cancelled"):
                next(outcomes)


def test_an_async_hook_that_exits_does_not_end_the_loop_of_other_clients():
    async def leave(_):
        sys.exit(3)

    with SyncClient(ScriptedBackend("1")) as client:
        with pytest.raises(SystemExit):
            client.map(["Go"], int, on_attempt=leave)
        assert client.structured("Go", int) == 1


# What clients share


def in_blocking_client(backend):
    with SyncClient(backend) as client:
        return client.structured("Go", int)


def in_own_loop(backend):
    async def main():
        async with Client(backend) as client:
            return (await client.map(["Go"], int))[0].value

    return asyncio.run(main())


def test_rpm_holds_across_threads_loops_and_clients_that_come_and_go():
    with ScriptedServer(ONE) as server, ThreadPoolExecutor(4) as pool:
        shared, started = remote(server, rpm=600), time.monotonic()
        assert list(pool.map(lambda ask: ask(shared), [in_blocking_client, in_own_loop] * 6)) == [1] * 12
    assert time.monotonic() - started >= 1.1


def test_max_connections_holds_across_threads_and_loops():
    def serve(_):
        arrivals.append(time.monotonic())
        return Reply(ONE, wait=0.1)

    arrivals = []
    with ScriptedServer(serve) as server, ThreadPoolExecutor(6) as pool:
        shared = remote(server, max_connections=1)
        list(pool.map(lambda ask: ask(shared), [in_blocking_client, in_own_loop] * 3))
    assert arrivals[-1] - arrivals[0] >= 0.45


def test_calls_from_threads_that_come_and_go_use_one_connection():
    with ScriptedServer(ONE) as server, SyncClient(remote(server)) as client:
        for _ in range(4):
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(client.structured, "Go", int).result() == 1
        assert {request.connection for request in server.requests} == {1}


@pytest.mark.parametrize("ask", [in_blocking_client, in_own_loop])
def test_a_backend_keeps_no_loop_of_the_clients_that_have_used_it(ask):
    def closed_loops():
        gc.collect()
        return sum(issubclass(type(each), asyncio.AbstractEventLoop) and each.is_closed() for each in gc.get_objects())

    with ScriptedServer(ONE) as server:
        shared, before = remote(server, rpm=6000), closed_loops()
        for _ in range(10):
            ask(shared)
        assert closed_loops() <= before + 1


# Forks and greenlets

FORKING = """
    import os, signal, sys, time, warnings
    from jsonrail import Remote, SyncClient
    warnings.simplefilter("ignore", DeprecationWarning)
    client = SyncClient(Remote("m", base_url=sys.argv[1], dialect="openai", api_key="k"))
    print(client.structured("Warm up.", int), flush=True)
    for use in (lambda: None, client.close, lambda: print(client.structured("Child.", int), flush=True)):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            time.sleep(0.05)
            use()
            sys.exit(0)
        for _ in range(5):
            client.structured("Parent.", int)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
PATCH = "\n    from gevent import monkey; monkey.patch_all()"


@pytest.mark.parametrize("start", ["", PATCH], ids=["threads", "gevent"])
def test_a_fork_works_exits_and_leaves_its_parents_connection_alone(start):
    with ScriptedServer(ONE) as server:
        assert run_program(start + FORKING, server.base_url) == ["1", "0", "0", "1", "0"]
        assert {request.connection for request in server.requests} == {1, 2}


GREENLETS = """
    import asyncio, sys, gevent
    from jsonrail import Remote, SyncClient
    url = sys.argv[1].replace("127.0.0.1", "localhost")  # A name is looked up in a thread, which is a greenlet too.
    client = SyncClient(Remote("m", base_url=url, dialect="openai", api_key="k"))
    loops = set()

    def watch():
        while True:
            loops.add(asyncio._get_running_loop())
            gevent.sleep(0.001)

    def ask():
        own = gevent.getcurrent()
        return client.structured("Go", int, check=lambda _: gevent.getcurrent() is own, max_attempts=1)

    gevent.spawn(watch)
    print(sum(each.get() for each in [gevent.spawn(ask) for _ in range(20)]))
    with gevent.Timeout(0.2, False):
        client.structured("Wait", int)
    print(ask(), set(loops), asyncio.run(asyncio.sleep(0.01, "free")))
    client.close()
"""


def test_under_gevent_no_other_greenlet_ever_sees_a_running_loop():
    def serve(request):
        return Reply(ONE, fault="stall" if "Wait" in str(request.json) else None, wait=0.05)

    with ScriptedServer(serve) as server:
        assert run_program(PATCH + GREENLETS, server.base_url) == ["20", "1", "{None}", "free"]


# The end of a program

ENDING = """
    import signal, sys, threading
    from jsonrail import ConfigError, Remote, SyncClient
    from jsonrail._threads import _caller
    signal.alarm(60)
    _caller.UNWINDING_TIME = 600

    def new_client():
        return SyncClient(Remote("m", base_url=sys.argv[1], dialect="openai", api_key="k"))
"""
SUSPENDED = """
    def in_stream():
        with new_client().stream("Go", int) as stream:
            yield stream.result().value

    def in_client():
        with new_client() as client:
            yield client.structured("Go", int)

    def in_bulk_work():
        with new_client().as_completed(["Go", "Go"], int) as outcomes:
            yield next(outcomes)[1].value

    class Last:
        def __del__(self):
            try:
                self.client.structured("Go", int)
            except ConfigError:
                print("refused")

    generators = [in_stream(), in_client(), in_bulk_work()]
    print(*map(next, generators))
    last = Last()
    last.client = new_client()
"""
AFTER_THE_MAIN_THREAD = """
    def ask():
        threading.main_thread().join()
        print(new_client().structured("Go", int))

    threading.Thread(target=ask).start()
"""


def test_a_program_exits_although_generators_are_still_inside_their_blocks():
    with ScriptedServer(ONE) as server:
        assert run_program(ENDING + SUSPENDED, server.base_url) == ["1", "1", "1", "refused"]


def test_a_thread_that_outlives_the_main_one_can_look_up_a_host():
    with ScriptedServer(ONE) as server:
        assert run_program(ENDING + AFTER_THE_MAIN_THREAD, server.base_url.replace("127.0.0.1", "localhost")) == ["1"]


def test_blocks_that_are_collected_on_the_loops_thread_do_not_disturb_the_call_there(witness, monkeypatch):
    monkeypatch.setattr("jsonrail._threads._caller.UNWINDING_TIME", 600)

    def in_blocks():
        with client.as_completed(["Go"], int), client.stream("Go", int) as stream:
            yield stream.result()

    async def drop_generators(_):
        generators.clear()

    with SyncClient(ScriptedBackend("1")) as client:
        generators = [in_blocks()]
        next(generators[0])
        assert client.structured("Go", int, check=drop_generators, on_attempt=witness) == 1
    assert witness.saw_only_its_own_thread()
