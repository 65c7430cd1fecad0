"""The programs that a hunt writes."""

from random import Random

import pytest
import torch
from torch.testing import assert_close

from orchestrator.generate.cases import case_text
from orchestrator.generate.families import FAMILIES, draw
from orchestrator.generate.families.templates import fill


def outputs(*programs):
    """Those of each call, or None if eager refuses the case."""
    case = {}
    exec(case_text(programs), case)
    try:
        model = case["Model"]()
        calls = case["get_calls"]() if "get_calls" in case else [case["get_inputs"]()]
        with torch.set_grad_enabled(programs[0].family == "gradients"):
            return [model(*inputs) for inputs in calls]
    except NameError:
        raise
    except Exception:
        return None


def drawn(family, count):
    random = Random(0)
    return [draw(family, random) for _ in range(count)]


@pytest.mark.parametrize("family", FAMILIES)
def test_programs_differ_and_most_are_valid(family):
    programs = drawn(family, 300)
    texts = {case_text([program]) for program in programs}
    for text in texts:
        compile(text, family, "exec")
    assert len(texts) >= 250
    assert sum(outputs(program) is not None for program in programs[:12]) >= 9


@pytest.mark.parametrize("family", ["writes", "arguments", "dynamic_sizes", "quantized"])
def test_a_program_gives_the_same_in_a_pack_as_alone(family):
    programs = [x for x in drawn(family, 8) if x.pack_kind and outputs(x)]
    by_program = list(zip(*outputs(*programs), strict=True))
    assert len(programs) > 4
    assert_close(by_program, list(map(outputs, programs)), equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("f({size={1|2}|scale=3})", "f(size=1)"),
        ("{k:=a|b} + {k}", "a + a"),
        ("{{0: x}|None}", "{0: x}"),
        ("{y} * {y} + {1|{unused}}", "v0 * v0 + 1"),
    ],
)
def test_a_template_is_filled(template, filled):
    made = iter(["v0"])
    names = {"y": made.__next__, "unused": made.__next__}
    assert fill(template, lambda options: options[0], names) == filled
