import asyncio
import subprocess
import sys
import textwrap
import threading


class Witness:
    """A validator, check or hook that notes where it was run, and gives its argument back."""

    def __init__(self):
        self._own = (threading.get_ident(), None)
        self.visits = []

    def __call__(self, value):
        self.visits.append((threading.get_ident(), asyncio._get_running_loop()))
        return value

    def saw_only_its_own_thread(self):
        """Whether it has been run since the last question, and always on its maker's thread with no loop there."""
        visits, self.visits = self.visits, []
        return set(visits) == {self._own}


def run_program(source, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(source), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()
