"""Which failures share a cause, given the parts at fault."""

import pytest

from orchestrator.model.blame import DETOUR, Part
from orchestrator.model.reports import Signature
from orchestrator.worker.reduce.cause import cause_of

VALUES, MUTATION = (Signature("compute", "run", aspect) for aspect in ("values", "mutation"))
DTYPE, RAISES = Signature("compute", "run", "dtype"), Signature("run", "run", "RuntimeError")
NO_COMPILE = Signature("compile", "build", "KeyError")
DROPS = Part("a", before="y = aten.clone(x)\nz = aten.sin(y)", after="z = aten.sin(x)")
REWRITES = Part("a", before="z = aten.sin(x)", after="z = aten.cos(x)")


@pytest.mark.parametrize(
    ("part", "symptom", "is_shared"),
    [
        (DROPS, MUTATION, True),
        (DROPS, RAISES, True),
        (DROPS, NO_COMPILE, False),
        (REWRITES, MUTATION, True),
        (REWRITES, DTYPE, False),
        (REWRITES, RAISES, False),
    ],
)
def test_another_symptom_than_wrong_values(part, symptom, is_shared):
    assert (cause_of("c", symptom, [part]) == cause_of("c", VALUES, [part])) == is_shared


def test_a_lowering_that_raises_has_one_cause_among_any_neighbours():
    graphs = ("aten.mm", "aten.add aten.mm")
    parts = [Part("lowering:aten.mm", breadth=DETOUR, subject=x, unfinished=True) for x in graphs]
    assert len({cause_of("c", NO_COMPILE, [part]) for part in parts}) == 1
