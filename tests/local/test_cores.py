"""How many threads the engine gives a pass, on a simulated machine with eight cores that other programs share."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from jsonrail import Regex
from jsonrail.backends._local.scheduling import _cores
from tests.local.driving import ask_now

CORES, THREADS = 8, 4


class Machine:
    """Shares its cores fairly between the engine's threads and `others`. Only `run` moves its clocks."""

    def __init__(self):
        self.others = 0
        self.allowed = set(range(CORES))
        self.reports_use = True
        self.wall = self.thread = self.process = self.busy = 0.0

    def run(self, threads, seconds):
        share = min(len(self.allowed) / (threads + self.others), 1)
        self.wall += seconds
        self.thread += seconds * share * bool(threads)
        self.process += seconds * share * threads
        self.busy += seconds * share * (threads + self.others) / len(self.allowed) * self.reports_use

    def cpu_times(self, percpu):
        return [SimpleNamespace(user=self.busy * (core in self.allowed), system=0.0) for core in range(CORES)]


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    clocks = SimpleNamespace(
        monotonic=lambda: machine.wall, thread_time=lambda: machine.thread, process_time=lambda: machine.process
    )
    monkeypatch.setattr(_cores, "time", clocks)
    monkeypatch.setattr(_cores, "psutil", machine)
    monkeypatch.setattr(_cores, "os", SimpleNamespace(sched_getaffinity=lambda _: machine.allowed))
    before = torch.get_num_threads()
    torch.set_num_threads(THREADS)
    yield machine
    torch.set_num_threads(before)


@pytest.fixture
def threads_of_passes(machine, folder, new_bench):
    """Makes a request, each of whose passes takes a tenth of a second, and returns their numbers of threads."""
    bench, counts = new_bench(folder), []
    forward, bench.engine.runner.step_cost = bench.engine.runner.forward, None

    def timed(feeds):
        counts.append(torch.get_num_threads())
        machine.run(counts[-1], 0.1)
        return forward(feeds)

    def request(passes):
        counts.clear()
        ask_now(bench.local, "Count.", Regex(rf"\d{{{passes}}}"))
        return list(counts)

    bench.engine.runner.forward = timed
    return request


def test_the_threads_follow_the_free_cores_and_no_other_thread_is_affected(machine, threads_of_passes):
    for others, threads in [(4, 4), (6, 2), (20, 1), (5, 3), (0, 4), (20, 1)]:
        machine.others = others
        assert threads_of_passes(12)[-1] == threads, others
    with ThreadPoolExecutor(1) as new_thread:
        assert torch.get_num_threads() == new_thread.submit(torch.get_num_threads).result() == THREADS


def test_short_requests_add_up_and_the_time_between_them_does_not_count(machine, threads_of_passes):
    machine.others = 20
    assert [threads_of_passes(1) for _ in range(4)] == [[4], [4], [4], [1]]
    for _ in range(4):
        machine.others = 20
        machine.run(0, 60)
        machine.others = 0
        counts = threads_of_passes(1)
    assert counts == [4]


def test_idle_cores_that_the_process_may_not_use_do_not_count(machine, threads_of_passes):
    machine.allowed, machine.others = {2, 3, 4, 5}, 12
    assert threads_of_passes(6)[-1] == 1


def test_a_sandbox_that_reports_no_use_limits_nothing(machine, threads_of_passes):
    machine.reports_use, machine.others = False, 20
    assert threads_of_passes(6) == [THREADS] * 6
