"""Import time in a new interpreter, beside the openai package: python -m tests.benchmarks.imports"""

import statistics
import subprocess
import sys

STATEMENTS = ["import openai", "import jsonrail", "from jsonrail import Client"]
TIMER = "import time; start = time.process_time(); {}; print(time.process_time() - start)"


def main():
    seconds = {statement: [] for statement in STATEMENTS}
    for _ in range(9):
        for statement, taken in seconds.items():
            taken.append(float(subprocess.check_output([sys.executable, "-c", TIMER.format(statement)])))
    baseline = statistics.median(seconds[STATEMENTS[0]])
    for statement, taken in seconds.items():
        print(
            f"| `{statement}` | {statistics.median(taken) * 1000:.0f} ms | {statistics.median(taken) / baseline:.2f} |"
        )


if __name__ == "__main__":
    main()
