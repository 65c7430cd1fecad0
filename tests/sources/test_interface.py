"""What every source promises, and the two sources that are folders of files."""

import ast
import re
from contextlib import nullcontext

import pytest
import torch
from torch._dynamo import config as dynamo_config
from torch._functorch import config as functorch_config
from torch.utils._pytree import tree_leaves

from orchestrator.worker.sources import generated, operators, pretrained, reported


@pytest.mark.parametrize(
    ("source", "options", "packages"),
    [
        (operators, {"operators": ["nn.functional.interpolate", "__getitem__"]}, {"torch"}),
        (generated, {"count": 3}, {"torch"}),
        (pretrained, {}, {"torch", "transformers"}),
        (reported, {}, {"torch", "collections", "random"}),
    ],
)
def test_items_are_plain_names_of_standalone_cases(source, options, packages):
    items = source.list_items(**options)
    assert len(set(items)) == len(items) > 0
    for item in items:
        assert re.fullmatch(r"[A-Za-z0-9_.-]+", item)
        text = source.case_text(item)
        functions = {getattr(node, "name", None) for node in ast.parse(text).body}
        assert functions & {"get_inputs", "get_calls"}
        assert set(re.findall(r"^(?:from|import) (\w+)", text, re.MULTILINE)) <= packages


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (operators, {"operator": ["add"]}, 'no option named "operator". Did you mean "operators"'),
        (operators, {"operators": "add"}, "operators: expected a list of strings"),
        (operators, {"operators": ["gelu"]}, 'Did you mean "nn.functional.gelu"'),
        (operators, {"operators": ["svd"]}, "left out: its factors are unique only up to sign"),
        (operators, {"operators": ["bernoulli"]}, "left out: it is random"),
        (operators, {"operators": ["gcd"], "dtypes": ["float32"]}, "leave no sample"),
        (operators, {"exclude": ["addd"]}, 'exclude: no operator named "addd"'),
        (operators, {"dtypes": ["flaot32"]}, 'Did you mean "float32"'),
        (operators, {"samples": 0}, "samples: expected an integer of at least 1"),
        (operators, {"operator_list": "absent.yaml"}, "cannot read absent.yaml"),
        (generated, {"count": True}, "count: expected an integer"),
        (generated, {"seed": -1}, "seed: expected an integer of at least 0"),
        (pretrained, {"models": ["resnet"]}, 'Did you mean "resnet18"'),
        (reported, {"compilers": []}, "compilers: the list is empty"),
    ],
)
def test_a_bad_option_names_its_cause(source, options, message):
    with pytest.raises(ValueError, match=message):
        source.list_items(**options)


@pytest.mark.parametrize(
    ("source", "item", "message"),
    [
        (operators, "add", "expected an item such as"),
        (operators, "add-float32-9999", "has only"),
        (operators, "gcd-float32-0", "does not take float32"),
        (generated, "size0-seed1", "expected an item such as"),
        (pretrained, "../minilm", "no model named"),
        (reported, "tvm.absent", "no reported bug named"),
    ],
)
def test_an_unknown_item_is_refused(source, item, message):
    with pytest.raises(ValueError, match=message):
        source.case_text(item)


def test_models_are_chosen_by_name():
    assert len(pretrained.list_items()) >= 5
    assert pretrained.list_items(models=["vit", "minilm"]) == ["minilm", "vit"]


def test_reported_bugs_are_chosen_by_compiler():
    expected = [item for item in reported.list_items() if item.startswith("tvm.")]
    assert "tvm.relu_nan" in expected
    assert reported.list_items(compilers=["tvm"]) == expected


@pytest.mark.parametrize("item", reported.list_items())
def test_a_reported_bug_runs_in_eager(item, load):
    text = reported.case_text(item)
    # Some cases change these settings.
    with (
        dynamo_config.patch(capture_scalar_outputs=False),
        functorch_config.patch(activation_memory_budget=1.0),
    ):
        case = load(text)
        call, model = case.calls()[0], case.model()
        trains = any(getattr(x, "requires_grad", False) for x in tree_leaves(call))
        outcome = pytest.raises(RuntimeError) if "raises = true" in text else nullcontext()
        with torch.set_grad_enabled(trains), outcome:
            assert tree_leaves(call.on(model))
