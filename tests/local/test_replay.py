"""The speed benchmark's replay mode, which is all that a machine without real weights can run."""

import json

import pytest

from tests.benchmarks.local_contenders import Setup, generate, jsonrail
from tests.benchmarks.local_speed import random_copy
from tests.local.extractions import extractions


@pytest.mark.parametrize("contender", [jsonrail, generate])
def test_a_random_model_is_made_to_write_the_right_answers(tmp_path, folder, contender):
    cases = extractions(3)
    with contender(Setup(str(random_copy(folder, tmp_path)), "cpu", "float32", replay=True)) as run:
        assert run(cases) == [json.dumps(value) for _, value in cases]
