"""What `regress check` makes of a backend's stages."""

import pytest

from orchestrator.spec.stages import check_compiler
from orchestrator.spec.tables import Backend


def problems(stages, compiler="executorch", **keys):
    backend = Backend.model_validate({"compiler": compiler, "stages": stages, **keys})
    return " ".join(map(str, check_compiler(backend)))


@pytest.mark.parametrize(
    "stages",
    [
        "quantize",
        "quantize export to_edge_transform_and_lower run_passes to_executorch serialize",
        "export run_passes to_edge_transform_and_lower",
        "export to_edge to_executorch",
        "export to_edge run_passes partition to_executorch",
    ],
)
def test_an_order_of_the_stage_graph_is_taken(stages):
    passes = {"name": "run_passes", "passes": ["A"]}
    assert problems([passes if name == "run_passes" else name for name in stages.split()]) == ""


@pytest.mark.parametrize(
    ("stages", "said"),
    [
        (["to_edge"], "may come: quantize, export"),
        (["export", "serialize"], "may come: run_passes, to_edge, to_edge_transform_and_lower"),
        (["export", {"name": "run_passes", "passes": "A"}, "partition"], "needs an edge program"),
        (["export", "to_egde"], 'Did you mean "to_edge"?'),
        ([{"name": "quantize", "per_chanel": True}], 'Did you mean "per_channel"?'),
        ([{"name": "quantize", "options": {"keep_in_float": "fc"}}], 'Put it beside "name"'),
        (["export", {"name": "to_edge", "etrecord": True}], 'Go on to "to_executorch"'),
    ],
)
def test_any_other_is_refused_with_what_to_do(stages, said):
    assert said in problems(stages)


def test_a_quantizer_of_the_users_own_takes_any_option():
    own = {"name": "quantize", "quantizer": "own:make", "options": {"dynamic": True}}
    assert problems([own]) == ""


def test_a_runner_needs_a_program():
    assert "needs a .pte file" in problems(["export", "to_edge"], runner="board:run")


def test_a_check_that_could_never_fail_is_refused():
    stages = ["export", "package", {"name": "load", "check_not": ["mm"]}]
    assert 'Put this on "package"' in problems(stages, "aoti")
