"""A file has no guards, so every size that it takes must come out right."""

import pytest
from support import case_text

from orchestrator.model.trials import Stage

both = pytest.mark.parametrize("compiler", ["onnxruntime", "openvino"])
INPUTS = "[torch.randn(2, 4)]"


def dynamic(forward, dim="Dim('n')", inputs=INPUTS, shapes="[{1: n}]"):
    more = f"def get_dynamic_shapes():\n    n = torch.export.{dim}\n    return {shapes}"
    return case_text(forward, inputs, more=more)


@both
def test_a_size_past_the_bound_takes_a_branch_that_the_file_lacks(judged, compiler):
    failure = judged(dynamic("x if x.shape[1] <= 40 else -x", "Dim('n', max=40)"), compiler).failure
    assert failure.message.startswith("at other sizes, ")
    assert "[2, 41]" in failure.message and "did not make its graph for" in failure.message


@both
@pytest.mark.sampled(2)
def test_a_size_within_the_range_is_tried_without_being_asked_for(judged, compiler):
    text = dynamic("nn.functional.pad(x, (0, -(-x.shape[1] // 4) * 4 - x.shape[1]))", "Dim.AUTO")
    assert judged(text, compiler, varied_runs=False).failure is None
    assert "shape is (2, 4), expected (2, 8)" in judged(text, compiler).failure.message


@both
@pytest.mark.sampled(2)
def test_sizes_that_must_agree_are_varied_together(judged, compiler):
    forward = "def forward(self, x, y):\n    return (x + y) if x.shape[1] != 1 else x"
    inputs = "[torch.randn(2, 4), torch.randn(2, 4)]"
    failure = judged(dynamic(forward, "Dim('n')", inputs, "[{1: n}, {1: n}]"), compiler).failure
    assert "[2, 1], [2, 1]" in failure.message


@both
def test_a_sound_model_passes_at_every_size(judged, compiler):
    report = judged(dynamic("x.softmax(1) / x.shape[1]", "Dim('n', max=9)"), compiler)
    assert report.failure is None and report.variation.resized


def test_openvino_fixes_the_sizes_that_the_case_fixes(judged):
    text = case_text("x / x.shape[1]", INPUTS)
    assert judged(text, "openvino").failure is None
    stages = ["export", Stage("translate", {"open_sizes": True}), "transform", "compile"]
    assert "at other sizes" in judged(text, "openvino", stages).failure.message


def test_a_size_that_was_never_promised_may_be_refused_aloud(judged):
    stages = ["export", Stage("translate", {"open_sizes": True}), "transform", "compile"]
    assert judged(case_text("x.reshape(x.numel())", INPUTS), "openvino", stages).failure is None
