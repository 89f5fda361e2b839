import json

import pytest
from click.testing import CliRunner

from jsonrail._cli import main
from tests.support.models import Hero


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command in a folder that holds hero.json. An exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hero.json").write_text(json.dumps(Hero.model_json_schema(), indent=2))
    return lambda *arguments, **options: CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
