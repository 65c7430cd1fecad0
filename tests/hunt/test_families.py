"""The programs that a hunt writes."""

from random import Random

import pytest
import torch

from orchestrator.hunting.cases import case_text
from orchestrator.hunting.families import FAMILIES, draw, mutate, redraw


def runs_in_eager(sketch):
    case = {}
    exec(case_text([sketch]), case)
    try:
        model = case["Model"]()
        for inputs in case["get_calls"]() if "get_calls" in case else [case["get_inputs"]()]:
            with torch.set_grad_enabled(sketch.family == "gradients"):
                model(*inputs)
    except NameError:
        raise
    except Exception:
        return False
    return True


@pytest.mark.parametrize("family", FAMILIES)
def test_most_programs_and_their_mutants_are_valid(family):
    chance = Random(0)
    sketches = [draw(family, chance) for _ in range(10)]
    sketches += [mutate(sketch, chance) for sketch in sketches]
    assert len({case_text([sketch]) for sketch in sketches}) >= 10
    assert sum(map(runs_in_eager, sketches)) >= 15


@pytest.mark.parametrize("family", FAMILIES)
def test_a_program_comes_back_from_the_choices_that_the_corpus_keeps(family):
    sketch = draw(family, Random(1))
    assert case_text([redraw(family, sketch.choices)]) == case_text([sketch])
