"""MkDocs hooks that add the pages which have no file under docs/: the README as the start page, and the reference."""

import re
from pathlib import Path

from mkdocs.structure.files import File

README = Path(__file__).parents[2] / "README.md"
PUBLIC_MODULES = ("jsonrail", "jsonrail.backends", "jsonrail.testing", "jsonrail_schema")


def on_files(files, config):
    files.append(File.generated(config, "index.md", content=start_page()))
    for module in PUBLIC_MODULES:
        files.append(File.generated(config, f"reference/{module}.md", content=f"# {module}\n\n::: {module}\n"))
    return files


def start_page():
    """The README, with its links made relative to docs/. A link to another part of the repository becomes its text."""
    text = README.read_text("utf-8")
    text = re.sub(r"\[([^]]*)\]\((?!docs/|https?:|#)[^)]*\)", r"`\1`", text)
    return text.replace("](docs/", "](")
