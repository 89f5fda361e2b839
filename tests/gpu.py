"""Runs the CUDA tests and the GPU benchmark from a clone, and prints the table for docs/benchmarks.md.

python -m tests.gpu [--wheels FOLDER] [--rehearse]

It installs nothing, uses no network and needs no weights. The machine must have torch, transformers, accelerate,
pytest, pytest-timeout and hypothesis. jsonrail's other dependencies may come along as wheels.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
#: The files whose CUDA tests need no download.
TESTS = [f"tests/local/test_{name}.py" for name in ("kernel", "cuda", "replies", "vision")]
#: The seconds that all may take, and the share of them that is kept for the benchmark.
TIME_LIMIT, BENCHMARK_SHARE = 470, 0.4


def run(arguments, environment, seconds):
    """Run Python, and return "passed", "failed" or "ran out of time"."""
    try:
        result = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, timeout=seconds)
    except subprocess.TimeoutExpired:
        return "ran out of time"
    return "failed" if result.returncode else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--wheels", type=Path, help="a folder of wheels, which are unpacked for this run only")
    parser.add_argument("--rehearse", action="store_true", help="use a fake GPU and tiny models, on any machine")
    arguments = parser.parse_args()
    wheels = list(arguments.wheels.glob("*.whl")) if arguments.wheels else []
    if arguments.wheels and not wheels:
        parser.error(f"there are no wheels in {arguments.wheels}")
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as packages:
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(packages)
        path = [ROOT / "sdk", ROOT / "schema_tools", packages, *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "USE_HUB_KERNELS": "NO",
        }
        # Without a GPU the CUDA tests would skip, and so seem to pass.
        check = "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU. Try --rehearse.')"
        if not arguments.rehearse and run(["-c", check], environment, 60) != "passed":
            return 1

        selection = ["-k", "fake or compiles"] if arguments.rehearse else ["-m", "cuda"]
        seconds = TIME_LIMIT * (1 - BENCHMARK_SHARE) - (time.monotonic() - start)
        tests = run(["-m", "pytest", "-q", "--tb=short", *selection, *TESTS], environment, seconds)
        options = ["--rehearse"] if arguments.rehearse else []
        seconds = TIME_LIMIT - (time.monotonic() - start)
        benchmark = run(["-m", "tests.benchmarks.local_gpu", *options], environment, seconds)
    print(f"\nThe tests {tests}, and the benchmark {benchmark}, in {time.monotonic() - start:.0f} s.")
    return int({tests, benchmark} != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
