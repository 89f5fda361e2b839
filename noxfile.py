"""Plain `nox` runs the linters, builds the docs, checks the public API, and runs mypy and the tests.

`nox -l` lists the other sessions.
"""

import json
import os
from pathlib import Path

import nox

nox.options.sessions = ["lint", "docs", "compat", "tests"]

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
PYTHONS = nox.project.python_versions(PROJECT)
# The release that the documented figures were measured on. The `transformers` session tries others.
TORCH = "torch==2.13.0"
SMALLEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = ["instructor", "pydantic-ai-slim[openai]"]
#: What the tests of `wrap` need. They run without torch.
LIGHT_TEST_TOOLS = ["hypothesis", "pytest", "pytest-timeout"]
#: What `quick` runs: the main path through each part of the sdk but the engine.
QUICK_TESTS = [
    "tests/cli/test_review.py",
    *(f"tests/client/test_{name}.py" for name in ("calls", "evidence", "options", "recovery", "streams", "tools")),
    "tests/evaluation",
    "tests/evidence",
    *(f"tests/guard/test_{name}.py" for name in ("coercion", "events", "repairs", "replies", "types", "verdicts")),
    *(f"tests/remote/test_{name}.py" for name in ("replies", "requests")),
    "tests/schema/test_tree.py",
    "tests/test_structure.py",
    "tests/wrap/test_chat.py",
]
FRAMEWORKS = [
    *PEERS,
    "langchain-openai",
    "llama-index-llms-openai",
    "openai-agents",
    "openinference-instrumentation-openai",
    "opentelemetry-instrumentation-openai-v2",
    "opentelemetry-util-genai==0.4b0",  # Later ones lack a module that the instrumentation imports.
    "opentelemetry-sdk",
    *("celery", "dask[distributed]", "django", "gevent", "gunicorn", "vcrpy"),
]
#: The SDKs that `vendors` compares with. They are not pinned, since the newest are wanted.
VENDORS = [
    *("anthropic", "cerebras-cloud-sdk", "fireworks-ai", "groq", "mistralai"),
    *("ollama", "openai", "openrouter", "perplexityai", "together"),
]
#: Each module of tests/benchmarks, with the packages that it compares against.
BENCHMARKS = {
    "against_release": [],
    "applications": [],
    "bulk": [],
    "bulk_scale": [],
    "client_cpu": [*PEERS, "matplotlib"],
    "documents": ["langextract"],
    "evidence": [],
    "evidence_peers": ["instructor", "langextract"],
    "fault_matrix": PEERS,
    "guard_corpora": [],
    "guard_cost": [],
    "imports": [],
    "learning": ["matplotlib"],
    "local_accuracy": [],
    "local_formats": [],
    "local_hybrids": [],
    "local_gpu": [],
    "local_host": [],
    "local_quotes": [],
    "local_speed": ["outlines"],
    "local_tools": [],
    "loop_stalls": [],
    "nearest": [],
    "quoted_cost": [],
    "rate_limits": [],
    "regexes": [],
    "schema_targets": [],
    "server_tools": [],
    "typed_streams": [],
}


def install(session, *more):
    session.install(
        TORCH, ".[aws,documents,google,local,openai]", *nox.project.dependency_groups(PROJECT, "test"), *more
    )
    # The tests only read its collection of real chat templates.
    session.install("--no-deps", "trl==1.20.0")


@nox.session
def lint(session):
    """ruff on all code, and the contracts in pyproject.toml on the direction of imports."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": os.pathsep.join(["sdk", "schema_tools"])})


@nox.session
def docs(session):
    """Build the manual and the API reference into build/site. A warning fails it. `-- serve` shows it in a browser."""
    session.install(*nox.project.dependency_groups(PROJECT, "docs"))
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict", "--config-file", ".mkdocs.yml")


@nox.session
def compat(session):
    """Check that a program written against the last release still finds the API that it uses."""
    session.install(*PROJECT["project"]["dependencies"], "griffelib")
    session.run("python", "-m", "tests.compat", *session.posargs)


@nox.session
def tests(session):
    """mypy on the source and on the types that users infer, then the tests against the installed package."""
    install(session, *nox.project.dependency_groups(PROJECT, "types"))
    session.run("mypy")
    session.run("mypy", "tests/typing/api.py")
    # Each worker and its servers get one thread, so that models do not starve the tests of deadlines on two cores.
    workers = ["--numprocesses", "2", "--dist", "loadfile"]
    session.run("pytest", "-m", "not cuda", *workers, *session.posargs, env={"OMP_NUM_THREADS": "1"})


@nox.session(reuse_venv=True)
def quick(session):
    """A minute's worth of the tests, with no model, no server program and no torch."""
    session.install("--editable", ".[openai]", *LIGHT_TEST_TOOLS, "pytest-xdist", "trio")
    session.run("pytest", "-m", "not live and not model", "--numprocesses", "2", *QUICK_TESTS, *session.posargs)


@nox.session(python=PYTHONS)
def matrix(session):
    """The tests on each Python."""
    install(session)
    session.run("pytest", "-m", "not cuda", *session.posargs)


@nox.session
@nox.parametrize("release", ["transformers==5.17.*", "transformers"], ids=["oldest", "newest"])
def transformers(session, release):
    """The engine's tests on the oldest and the newest transformers."""
    install(session, release)
    session.run("pytest", "-m", "not cuda", "tests/local", *session.posargs)


@nox.session(name="openai")
@nox.parametrize("release", ["openai==1.109.*", "openai==2.*", "openai==3.*"], ids=["1.109", "2", "3"])
def openai_releases(session, release):
    """The tests of `wrap` on each major version of the openai package."""
    session.install(".", release, *LIGHT_TEST_TOOLS)
    session.run("pytest", "-m", "not live and not model", "tests/wrap", *session.posargs)


@nox.session
def vendors(session):
    """Check the bodies that we send, and the models that we name, against the vendors' newest SDKs."""
    session.install("--upgrade", ".", *VENDORS)
    session.run("python", "-m", "tests.vendors")


@nox.session
def frameworks(session):
    """Django under gunicorn, Celery and Dask, and agent frameworks and tracers with a wrapped client, on loopback."""
    session.install(".[openai]", *FRAMEWORKS, *LIGHT_TEST_TOOLS)
    session.run("pytest", "tests/frameworks", *session.posargs, env={"JSONRAIL_FRAMEWORKS": "1"})


@nox.session
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def installed(session, source):
    """The main job outside the checkout, installed from a built wheel or from a git URL."""
    folder = Path(session.create_tmp()).resolve()
    if source == "wheel":
        session.run("pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    url = next(folder.glob("*.whl")).as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    session.chdir(folder)
    ask = ["jsonrail", "ask", "Give me a character description", "-s", ROOT / "examples/character.json"]
    session.install(f"jsonrail @ {url}")
    if "[local]" not in session.run(*ask, success_codes=[1], silent=True):
        session.error("Without its extra, local mode must give the install command.")
    session.install(TORCH, f"jsonrail[local] @ {url}")
    session.log(json.loads(session.run(*ask, "--model", SMALLEST_MODEL, silent=True, stderr=None)))


@nox.session
def servers(session):
    """The live tests on vLLM and SGLang, on the CPU. JSONRAIL_SERVERS may name a folder that keeps them."""
    install(session)
    folder = Path(os.environ.get("JSONRAIL_SERVERS") or Path(session.create_tmp(), "servers")).resolve()
    # The script installs uvicorn in its last step.
    if not (folder / "bin" / "uvicorn").exists():
        session.run("sh", "tests/servers/install.sh", folder, external=True)
    # A test's time limit leaves out the start of its server, which has a limit of its own.
    arguments = ["-m", "servers", "-o", "timeout_func_only=true", *session.posargs]
    session.run("pytest", *arguments, env={"JSONRAIL_SERVERS": str(folder), "JSONRAIL_NO_SKIP": "1"})


@nox.session
@nox.parametrize("name", list(BENCHMARKS), ids=list(BENCHMARKS))
def bench(session, name):
    """One benchmark. Arguments after `--` go to it."""
    install(session, *BENCHMARKS[name])
    session.run("python", "-m", f"tests.benchmarks.{name}", *session.posargs)


@nox.session
def gpu(session):
    """The CUDA tests, with a real model too, and the GPU benchmark. Without a network, use `python -m tests.gpu`."""
    install(session)
    session.run("python", "-m", "tests.gpu", *session.posargs)
    session.run("pytest", "-m", "cuda and model", "tests/local")


@nox.session
@nox.parametrize("release", ["3.5", "3.6"], ids=["3.5", "3.6"])
def triton(session, release):
    """The attention kernel's tests on the Triton that torch 2.9 brings, and on that of 2.10 and 2.11."""
    install(session)
    # Their interpreter fails on later releases of NumPy.
    session.install(f"triton=={release}.*", "numpy<2.4")
    session.run("pytest", "-m", "not cuda", "tests/local/test_kernel.py", *session.posargs)
