import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from orchestrator.worker.sources import operators
from orchestrator.worker.sources.operators import database
from orchestrator.worker.sources.operators.database import Sample
from orchestrator.worker.sources.operators.exclusions import is_fair


@pytest.fixture(scope="module")
def default_items():
    return operators.list_items()


def names(items):
    return {item.rsplit("-", 2)[0] for item in items}


def test_the_default_is_broad_and_affordable(default_items):
    assert 520 <= len(default_items) <= 560
    assert {item.rsplit("-", 2)[1] for item in default_items} == set(database.DTYPES)


def test_every_default_case_repeats_itself_and_computes_its_operator(default_items, load):
    for item in default_items:
        case = load(operators.case_text(item))
        model = case.model()
        first, second = (tree_leaves(case.calls()[0].on(model)) for _ in range(2))
        torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True, msg=item)

        name, dtype, index = item.rsplit("-", 2)
        sample = database.samples(name, dtype, int(index) + 1)[-1]
        copies = [x.clone(memory_format=torch.contiguous_format) for x in sample.tensors]
        actual = tree_leaves(model(*copies))
        expected = tree_leaves(database.operators()[name].op(*sample.args, **sample.kwargs))
        torch.testing.assert_close(actual, expected, equal_nan=True, msg=item)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8", "bool"])
def test_written_values_are_exactly_the_samples(dtype, load):
    for sample in database.samples("diagonal", dtype, 15):
        case = load(operators.case_text(f"diagonal-{dtype}-{sample.index}"))
        torch.testing.assert_close(list(case.calls()[0].args), sample.tensors, rtol=0, atol=0)


def test_a_large_input_is_drawn_inside_the_domain(load):
    text = operators.case_text("asin-float32-0")
    (x,) = load(text).calls()[0].args
    assert len(text.splitlines()) < 20
    assert x.numel() > 100
    assert x.abs().max() <= 1


@pytest.mark.exhaustive
def test_another_process_gives_the_same_ids_and_text_and_stays_configurable():
    chosen = ["add", "index_put", "linalg.inv", "nn.functional.hinge_embedding_loss"]
    script = (
        "import torch\n"
        "from orchestrator.worker.sources.operators import case_text, list_items\n"
        f"print([case_text(item) for item in list_items(operators={chosen}, samples=2)])\n"
        "torch.backends.mkldnn.enabled = False\n"
    )
    other = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": "123"},
        capture_output=True,
        text=True,
        check=True,
    )
    items = operators.list_items(operators=chosen, samples=2)
    assert other.stdout.strip() == str([operators.case_text(item) for item in items])


def test_more_samples_keep_the_ids_of_fewer():
    one, three = (operators.list_items(operators=["mean"], samples=count) for count in (1, 3))
    assert set(one) < set(three)
    assert len(three) == 3 * len(one)


def test_non_default_arguments_come_first():
    (item,) = operators.list_items(operators=["nn.functional.gelu"], dtypes=["float32"])
    assert 'approximate="tanh"' in operators.case_text(item)


def test_globs_variants_and_exclusions():
    items = operators.list_items(
        operators=["div", "bitwise_*_shift"], exclude=["*floor*", "*left*"]
    )
    assert names(items) == {"div.no_rounding_mode", "div.trunc_rounding", "bitwise_right_shift"}


def test_another_spelling_runs_only_on_request(default_items):
    assert "fliplr" not in names(default_items)
    assert names(operators.list_items(operators=["fliplr"])) == {"fliplr"}


def test_a_backends_operator_list(tmp_path):
    path = tmp_path / "backend.yaml"
    path.write_text("backend: XLA\nsupported: [add_.Tensor, gelu, upsample_bilinear2d]\n")
    assert names(operators.list_items(operator_list=str(path))) == {
        "add",
        "nn.functional.gelu",
        "nn.functional.interpolate.bilinear",
    }


@pytest.mark.parametrize(
    ("operator", "fair", "unfair"),
    [
        ("sort", [[2.0, 1.0]], [[1.0, 1.0]]),
        ("byte", [[1.5]], [[-1.5]]),
        ("floor_divide", [[4], [2]], [[4], [0]]),
        ("put", [[0, 0], [0, 1], [5, 6], False], [[0, 0], [1, -1], [5, 6], False]),
        ("repeat_interleave", [[1.0, 2.0], 2], [[1.0, 2.0], [1, 2]]),
    ],
)
def test_a_sample_without_one_static_answer_is_left_out(operator, fair, unfair):
    def sample(values):
        args = tuple(torch.tensor(value) if isinstance(value, list) else value for value in values)
        return Sample(operator, str(args[0].dtype).removeprefix("torch."), 0, args, {})

    assert is_fair(sample(fair))
    assert not is_fair(sample(unfair))
