"""These tests need packages that only `nox -s frameworks` installs."""

import os

if os.environ.get("JSONRAIL_FRAMEWORKS"):
    # Nothing may leave loopback, so the frameworks' own trace uploads are off before any of them is imported.
    os.environ.update(
        OPENAI_AGENTS_DISABLE_TRACING="1",
        LANGSMITH_TRACING="false",
        LANGCHAIN_TRACING_V2="false",
        LOGFIRE_SEND_TO_LOGFIRE="false",
    )
else:
    collect_ignore_glob = ["*.py"]
