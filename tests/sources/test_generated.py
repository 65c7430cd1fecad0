import hashlib
import re

import pytest
import torch
from torch.utils._pytree import tree_leaves

from orchestrator.worker.sources import generated


def outputs(case):
    with torch.no_grad():
        return tree_leaves(case.calls()[0].on(case.model()))


def outputs_in_float64(case, wide_case):
    """The same weights and inputs, through a graph whose casts and promotions give float64."""
    model = wide_case.model().double()
    inputs = [x.double() if x.dtype == torch.float32 else x for x in case.calls()[0].args]
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            return tree_leaves(model(*inputs))
    finally:
        torch.set_default_dtype(torch.float32)


def test_options_give_consecutive_seeds():
    assert len(generated.list_items()) == 100
    assert generated.list_items(count=2, seed=7, size=5) == ["size5-seed7", "size5-seed8"]


def test_the_option_version_has_one_value():
    assert generated.list_items(count=1, version=1) == ["size12-seed0"]
    with pytest.raises(ValueError, match="has no version 2"):
        generated.list_items(version=2)


def test_ids_beyond_the_default_suite_keep_their_text():
    """The digest is that of release 250128b, since a pipeline may cite any size and seed."""
    items = generated.list_items(size=1, count=100) + generated.list_items(size=60, count=40)
    texts = "".join(map(generated.case_text, items))
    assert hashlib.sha256(texts.encode()).hexdigest()[:16] == "7903a8cd98d0a0c9"


def test_the_item_alone_determines_the_graph():
    torch.manual_seed(1)
    first = generated.case_text("size12-seed7")
    state = torch.manual_seed(2).get_state()
    assert generated.case_text("size12-seed7") == first
    assert torch.equal(torch.get_rng_state(), state)
    assert generated.case_text("size12-seed8") != first


@pytest.mark.parametrize(("size", "count"), [(1, 20), (12, 100), (60, 20)])
def test_graphs_are_finite_and_well_conditioned(size, count, load):
    for item in generated.list_items(size=size, count=count):
        text = generated.case_text(item)
        assert len(re.findall(r"^ +v\d+ = ", text, re.MULTILINE)) == size
        case, wide_case = load(text), load(text.replace("torch.float32", "torch.float64"))
        for plain, wide in zip(outputs(case), outputs_in_float64(case, wide_case), strict=True):
            assert plain.numel() and plain.isfinite().all(), item
            tolerance = 4e-3 if plain.dtype == torch.float16 else 1e-3
            assert torch.allclose(plain.double(), wide.double(), tolerance, tolerance), item


def test_graphs_export_and_vary(load):
    targets, dtypes = set(), set()
    for item in generated.list_items(count=25):
        case = load(generated.case_text(item))
        program = torch.export.export(case.model(), case.calls()[0].args)
        targets |= {node.target for node in program.graph.nodes if node.op == "call_function"}
        dtypes |= {output.dtype for output in outputs(case)}
    assert len(targets) >= 70
    assert dtypes >= {torch.float32, torch.int64, torch.bool}
