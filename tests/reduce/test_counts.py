"""What a reduction on Inductor costs, in counts that have no noise.

One that rises makes each user wait longer. Change it here only for a gain that is worth that.
"""

import shutil
import sys

import pytest
from support import REPOSITORY

BENCHMARKS = REPOSITORY / "benchmarks"
INDUCTOR = '[backends.b]\ncompiler = "inductor"'
PLANTED = """
parameters = {{ blocks = [2] }}
varied_runs = false
[injections.planted]
fault = "{}"
op = "relu"
suite = "s"
native = true
"""


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("fault", "probes"), [("accuracy", 3), ("compile_error", 2)])
def test_a_bug_in_one_kernel_is_found_without_a_search(warm, fault, probes):
    warm.write("cases/haystack.py", (BENCHMARKS / "haystack.py").read_text())
    warm.pipeline(PLANTED.format(fault), INDUCTOR)
    *_, result = warm.run("--jobs", 1).results.values()
    reduction = result["reduction"]
    assert (reduction["ops_before"], reduction["operators"]) == (30, ["aten.relu.default"])
    assert (reduction["probes"], reduction["input_elements"]) == (probes, 1)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "operators", "probes"),
    [("keyword_spotter", 1, 12), ("speech_memory", 4, 53), ("feature_pyramid", 1, 19)],
    ids=["in a backward kernel", "in a pattern that raises", "in a decomposition"],
)
def test_the_probes_of_a_real_bug(warm, name, operators, probes):
    (warm.root / "cases").mkdir()
    shutil.copy(BENCHMARKS / f"buried/{name}.py", warm.root / "cases")
    warm.pipeline(backends=INDUCTOR)
    (result,) = warm.run("--jobs", 1).results.values()
    assert (result["reduction"]["ops_after"], result["reduction"]["probes"]) == (operators, probes)


@pytest.mark.exhaustive
def test_the_builds_processes_and_imports_of_a_whole_reduction(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    from timeline import counts

    found = counts("stream_state")
    assert found.pop("late imports") <= 5
    assert found == {"probes": 23, "C++ builds": 5, "processes": 45}
