"""Outputs of every build are taken apart, and what cannot be compared is said."""

import dataclasses

import numpy as np
import pytest
import torch

from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.observe import Observer, judged_aspects
from orchestrator.worker.portable.case import Call

X = torch.arange(1.0, 4)


class Callable:
    def __init__(self, x):
        self.x = x

    def __call__(self):
        return self.x


class Slotted:
    __slots__ = ("__x", "unset")

    def __init__(self, x):
        self.__x = x


class AlwaysEqual(Callable):
    def __eq__(self, other):
        return True


@dataclasses.dataclass
class Record:
    x: object


def cyclic(x):
    items = [x]
    items.append(items)
    return items


def mismatches(actual, expected):
    sides = (Observer(lambda y=y: y, None, judged_aspects((), {})) for y in (actual, expected))
    return Comparison(*([side.observe(Call((), {}))] for side in sides)).mismatches()


@pytest.mark.parametrize(
    "build",
    [
        Callable,
        Slotted,
        AlwaysEqual,
        cyclic,
        lambda x: Record([Callable({"k": x})]),
        lambda x: {"a": {"b": x}, "a.b": X},
        lambda x: {"a": {"b": X}, "a.b": x},
        lambda x: {1: x, "1": X},
        lambda x: float(x[0]) * 1e60,
        lambda x: float(x[0]) * 1e-60,
        lambda x: complex(1, x[0]),
        lambda x: int(x[0]) * 10**30,
        lambda x: np.asarray(x),
        lambda x: x.to(torch.float8_e4m3fn),
        lambda x: x.to_sparse(),
    ],
)
def test_a_wrong_value_is_found_wherever_it_lies(build):
    assert mismatches(build(X.clone()), build(X)) == []
    (found,) = mismatches(build(X * 2), build(X))
    assert found.aspect == "values"


@pytest.mark.parametrize("change", [torch.Tensor.to_sparse, lambda x: x.to("meta")])
def test_another_layout_or_device_is_wrong(change):
    assert [x.aspect for x in mismatches(change(X), X)] == ["layout"]


@pytest.mark.parametrize(
    ("forward", "note"),
    [
        ("x * torch.nan, x + 1", "all NaN in the reference, which proves little: output 0"),
        ("x + 1, x * 0", "all zero in the reference, which proves little: output 1"),
        ("x[:0], x + 1", "empty in the reference, which proves little: output 0"),
        ("x + 1, None", "None in the reference, which proves little: output 1"),
        (
            "torch.ones_like(x)",
            "no second input gave another result, so a constant would have passed",
        ),
    ],
)
def test_a_reference_that_proves_little_says_so(judged, forward, note):
    report = judged("f(*a)", forward)
    assert report.failure is None and note in report.caveats


def test_a_plain_pass_has_no_notes(judged):
    report = judged("f(*a)", "x.sin()")
    assert report.notes == report.caveats == []


def test_every_wrong_call_is_on_record_and_so_is_a_later_error(judged):
    failure = judged("f(*a) + 1 if len(calls) < 3 else 1 / 0", "x.sin()", runs=2).failure
    assert [(x.aspect, x.run) for x in failure.mismatches] == [
        ("values", 0),
        ("values", -1),
        ("run", 1),
    ]
    assert (failure.kind, failure.run) == ("compute", 0)


@pytest.mark.parametrize(
    ("forward", "inputs"),
    [
        ("torch.linalg.cholesky(x)", "[torch.tensor([[4.0, 1], [1, 3]])]"),
        ("x.argmax()", "[torch.tensor([1.0, 9, 2])]"),
        ("x * 2", "[torch.tensor([5, 9, 2])]"),
        ("x * 2", "[SHARED.t()]"),
    ],
)
def test_fixed_inputs_are_varied_within_what_the_model_takes(judged, forward, inputs):
    more = "SHARED = torch.ones(2, 3)"
    assert judged("f(*a)", forward, inputs, more=more).failure is None
    failure = judged("f(*calls[0])", forward, inputs, more=more).failure
    assert failure.message.startswith("on a second input, output 0")
    assert judged("f(*calls[0])", forward, inputs, more=more, unseen_inputs=False).failure is None


def test_a_draw_of_other_sizes_is_not_given_to_a_static_artifact(judged):
    assert judged("f(*a)", "x * 2", "[torch.randn(torch.randint(2, 999, ()))]").failure is None
