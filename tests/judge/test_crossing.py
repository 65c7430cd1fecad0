"""Every model of the zoo on every compiler of it: no miss, and no false alarm."""

import pytest
from judge_zoo import MODELS, RIGHT, wrong_on


@pytest.mark.sampled(5)
@pytest.mark.parametrize("model", MODELS)
def test_no_right_compiler_is_blamed(examine, model):
    reports = {name: examine(MODELS[model].text(), f"judge_zoo:{name}") for name in RIGHT}
    assert {name: x.failure.message for name, x in reports.items() if x.failure} == {}


@pytest.mark.sampled(7)
@pytest.mark.parametrize("model", MODELS)
def test_every_wrong_compiler_is_caught(examine, model):
    names = wrong_on(MODELS[model])
    failures = {name: examine(MODELS[model].text(), f"judge_zoo:{name}").failure for name in names}
    others = {name: x for name, x in failures.items() if not (x and x.kind == "compute")}
    assert {name: x and x.message for name, x in others.items()} == {}
