"""Inductor's parts, on real bugs of torch 2.13."""

import subprocess
import sys

import pytest
import torch

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="its bugs"),
]

BACKEND = '[backends.b]\ncompiler = "inductor"\n'
BYTES = "[torch.arange(90, 98, dtype=torch.uint8)]"
WRITE = "def forward(self, x, i):\n    return x.{}(0, i, x[:2].clone())"
ROWS = "[torch.arange(12.0).reshape(4, 3), torch.tensor([1, 2])]"
CASES = {
    "min": ("x.min()", BYTES),
    "amin": ("x.amin()", BYTES),
    "index_add": (WRITE.format("index_add_"), ROWS),
    # Only its input is wrong.
    "index_copy": (WRITE.format("index_copy_") + ".isnan()", ROWS),
    # It raises, since what it reads and what it writes overlap.
    "overlap": (
        "def forward(self, x, i):\n    return x.index_add_(0, i, x.clone())",
        "[torch.arange(4), torch.arange(4).roll(1)]",
    ),
}


@pytest.fixture(scope="module")
def run(shared_warm):
    for name, case in CASES.items():
        shared_warm.case(name, *case)
    shared_warm.pipeline(backends=BACKEND)
    return shared_warm.run()


@pytest.mark.parametrize(
    ("one", "other", "culprit"),
    [
        ("min", "amin", "vectorization"),
        ("index_add", "index_copy", "remove_noop_ops"),
        ("overlap", "index_copy", "remove_noop_ops"),
    ],
)
def test_bugs_that_one_fix_mends_have_one_cause(run, one, other, culprit):
    one, other = run[f"s/{one}@b"], run[f"s/{other}@b"]
    if one["outcome"] == "passed" and culprit == "vectorization":
        pytest.skip("this processor has other vectors")
    assert one["culprit"] == other["culprit"] == [culprit]
    assert one["cause"] == other["cause"] and one["bug"] != other["bug"]
    assert one["blame"]["parts"][0]["where"].startswith("torch/_inductor/")


def test_a_cause_keeps_the_id_that_pipelines_cite(run):
    assert run["s/index_add@b"]["cause"] == "dd24165d"


def test_a_later_stage_with_the_same_bug_is_found_on_the_reduced_case(warm):
    resize = "nn.functional.interpolate(x.sin().cos(), scale_factor=1.1).tanh() + 1"
    warm.case("a", resize, "[torch.randn(1, 1, 2, 8)]")
    warm.pipeline(backends=BACKEND)
    result = warm.run()["s/a@b"]
    assert result["culprit"] == [
        f"{x}:aten.upsample_nearest2d" for x in ("decomposition", "lowering")
    ]
    assert result["blame"]["probes"] <= 12


def test_the_partitioner_is_not_blamed_for_a_buffer_that_the_backward_graph_reuses(warm, tmp_path):
    layers = "self.net = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Linear(4, 2))"
    warm.case("a", "self.net(x)", "[torch.tensor([1, 2])]", layers)
    warm.pipeline("training = true", BACKEND)
    run = warm.run()
    assert run["s/a@b"]["culprit"] == ["buffer_reuse"]
    # On one element, the gradient has a second bug: its values get strides of 0.
    assert any("may show another bug" in note for note in run["s/a@b"]["notes"])
    run.bundle("s/a@b").extract("repro.py", tmp_path)
    ended = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert "Tensor-likes are not close" in ended.stderr


def test_the_python_workaround_mends_the_script(run, tmp_path):
    run.bundle("s/index_add@b").extractall(tmp_path)
    script = (tmp_path / "repro.py").read_text()
    (tmp_path / "mended.py").write_text(run["s/index_add@b"]["blame"]["python"] + script)
    ended = [subprocess.run([sys.executable, x], cwd=tmp_path) for x in ("repro.py", "mended.py")]
    assert [x.returncode for x in ended] == [1, 0]


def test_the_dumps_are_those_of_the_script(run):
    names = run.bundle("s/index_add@b").namelist()
    assert {"diagnostics/stages/aot.txt", "diagnostics/original/stages/aot.txt"} <= set(names)
