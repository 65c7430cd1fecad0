"""A pass means that the compiler had a chance to be wrong."""

import shutil
from pathlib import Path

import pytest
from support import case_text, run_reproducer

from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.trials import Backend

BLIND = Path(__file__).with_name("blind.py")
RAND, RANDN = "[torch.rand(4, 6)]", "[torch.randn(4, 6)]"
BATCH_NORM = case_text("self.norm(x)", "[torch.randn(2, 3, 4, 4)]", "self.norm = nn.BatchNorm2d(3)")
LORA = """
    self.base, self.down, self.up = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 6)
    nn.init.zeros_(self.up.weight), nn.init.zeros_(self.up.bias)
"""
HIDDEN = {
    "batch norm": (BATCH_NORM, "no_batch_norm", "weights moved"),
    "layer norm": (
        case_text("self.norm(x)", RANDN, "self.norm = nn.LayerNorm(6)"),
        "no_affine",
        "weights moved",
    ),
    "a branch that starts at zero": (
        case_text("x + self.up(self.down(x).relu())", RANDN, LORA),
        "no_relu",
        "weights moved",
    ),
    "a gate": (
        case_text("x + self.gate * x.relu()", RANDN, "self.gate = nn.Parameter(torch.zeros(1))"),
        "no_relu",
        "weights moved",
    ),
    "a tiny layer scale": (
        case_text("9 + self.scale * x.relu()", RANDN, "self.scale = torch.full((6,), 1e-6)"),
        "no_relu",
        "weights moved",
    ),
    "an identity": (
        case_text(
            "self.layer(x)", RANDN, "self.layer = nn.Linear(6, 6)\nnn.init.eye_(self.layer.weight)"
        ),
        "transposing",
        "weights moved",
    ),
    "a norm beside a constant that must stay": (
        case_text(
            "self.norm(x) ** self.power",
            RANDN,
            "self.norm = nn.LayerNorm(6)\nself.register_buffer('power', torch.full((6,), 2.0))",
        ),
        "no_affine",
        "weights moved",
    ),
    "rand": (case_text("x.relu()", RAND), "no_relu", "both signs"),
    "pixels": (case_text("x.relu()", "[torch.rand(9).half() * 255]"), "no_relu", "both signs"),
    "ones": (case_text("x.relu()", "[torch.ones(3)]"), "no_relu", "both signs"),
    "one element": (case_text("x.relu()", "[torch.rand(())]"), "no_relu", "both signs"),
    "integers": (case_text("x.relu()", "[torch.arange(9)]"), "no_relu", "both signs"),
    "an input beside one that must stay": (
        case_text(
            "def forward(self, p, x):\n    return p.log() + x.relu()",
            "[torch.rand(6), torch.rand(6)]",
        ),
        "no_relu",
        "both signs",
    ),
    "a sequence": (
        case_text(
            "x.relu()",
            more="def get_calls():\n    yield [torch.rand(3)]\n    yield [torch.rand(3)]",
        ),
        "no_relu",
        "both signs",
    ),
    "both at once": (
        case_text("x + self.gate * x.relu()", RAND, "self.gate = nn.Parameter(torch.zeros(6))"),
        "no_relu",
        "weights moved and inputs of both signs",
    ),
}
OUT_OF_DOMAIN = {
    "a logarithm": case_text("x.log()", RAND),
    "a NaN that the output hides": case_text("x.log() > -1", RAND),
    "a second logarithm": case_text("(x - 0.5).log().nan_to_num() * 0 + x.log().gt(-1)", RAND),
    "a shift": case_text(
        "def forward(self, x, n):\n    return x << n", "[torch.arange(9) - 4, torch.arange(9)]"
    ),
    "a cast of pixels": case_text("(x * 255).to(torch.uint8)", RAND),
    "a computed index": case_text("torch.arange(9.0)[(x * 8).floor().long()]", RAND),
    "token ids": case_text("self.table(x)", "[torch.arange(5)]", "self.table = nn.Embedding(5, 2)"),
    "a root of a weight": case_text(
        "x + self.w**0.5", RANDN, "self.w = nn.Parameter(torch.zeros(6))"
    ),
    "probabilities": case_text("nn.functional.binary_cross_entropy(x, x.flip(0))", RAND),
}
NOISY = "self.layer = nn.Linear(6, 6)"


@pytest.fixture(autouse=True)
def _compilers(monkeypatch):
    monkeypatch.syspath_prepend(BLIND.parent)


@pytest.mark.parametrize("name", HIDDEN)
def test_a_bug_that_the_written_values_hide_is_caught(examine, name):
    text, compiler, told = HIDDEN[name]
    assert examine(text, f"blind:{compiler}", varied_runs=False).failure is None
    failure = examine(text, f"blind:{compiler}").failure
    assert failure.kind == "compute" and told in failure.message
    assert examine(text, "blind:sound").failure is None


@pytest.mark.parametrize("name", OUT_OF_DOMAIN)
def test_a_varied_run_that_leaves_the_domain_is_dropped(examine, name):
    assert examine(OUT_OF_DOMAIN[name], "blind:careless_with_nonsense").failure is None


def test_a_state_keeps_its_first_value(examine):
    forward = "def forward(self, x):\n    return self.total.add_(x) + 0"
    text = case_text(forward, RANDN, "self.register_buffer('total', torch.zeros(4, 6))")
    report = examine(text, "blind:sound")
    assert report.failure is None and "varied" not in report.stage_seconds


@pytest.mark.parametrize(
    "forward",
    [
        "self.layer(x + torch.randn_like(x))",
        "self.layer(nn.functional.dropout(x, 0.5, training=True))",
        "self.layer(torch.randn_like(x) + 0.5 * torch.randn_like(x))",
    ],
)
def test_a_random_model_is_held_to_the_same_draws(examine, forward):
    text = case_text(forward, "[0.01 * torch.randn(4, 6)]", NOISY)
    assert examine(text, "blind:transposing").failure.kind == "compute"
    assert examine(text, "blind:sound").failure is None


@pytest.mark.parametrize("name", ["own_stream", "drawing_by_columns", "drawing_in_another_order"])
def test_other_draws_are_no_bug_but_a_caveat(examine, name):
    text = case_text("self.layer(torch.randn_like(x) + 0.5 * torch.randn_like(x))", RANDN, NOISY)
    report = examine(text, f"blind:{name}")
    assert report.failure is None and "only its statistics" in "".join(report.caveats)


@pytest.mark.parametrize(
    ("forward", "said"),
    [("x * torch.nan", "all NaN"), ("x * 0", "all zero"), ("x[:0]", "empty"), ("None", "None")],
)
def test_a_reference_that_proves_nothing_is_the_case_s_fault(examine, forward, said):
    failure = examine(case_text(forward), "blind:sound").failure
    assert failure.kind == "parse" and f"is {said} in every run" in failure.message
    report = examine(case_text(forward), "blind:sound", trivial_reference=True)
    assert report.failure is None and report.caveats


def test_zeros_that_a_varied_run_ends_prove_something(examine):
    report = examine(case_text("self.up(x)", RANDN, LORA), "blind:sound")
    assert (report.failure, report.caveats) == (None, [])


def test_a_record_of_the_written_case_covers_the_same_output_in_varied_runs(examine):
    text = case_text("self.norm(x).relu()", RANDN, "self.norm = nn.LayerNorm(6)")
    written, varied = (
        Fingerprint.of(examine(text, "blind:no_relu", varied_runs=x).failure) for x in (False, True)
    )
    assert len(varied.wrong) > len(written.wrong) and written.covers(varied)


def test_cuda_graphs_may_reuse_their_outputs():
    from orchestrator.worker.compilers.inductor.compiler import Inductor

    graphs = {"triton": {"cudagraphs": True}}
    assert Inductor(Backend("inductor", options=graphs, device="cuda")).reuses_outputs()
    assert not Inductor(Backend("inductor", options=graphs)).reuses_outputs()
    assert not Inductor(Backend("inductor", device="cuda")).reuses_outputs()


@pytest.mark.parametrize(
    ("name", "flags", "operators"),
    [("batch norm", [], 1), ("rand", [], 1), ("both at once", ["--no-reduce"], None)],
)
def test_a_varied_failure_has_a_script_that_shows_it(warm, tmp_path, name, flags, operators):
    text, compiler, _ = HIDDEN[name]
    shutil.copy(BLIND, warm.root)
    warm.write("cases/c.py", text)
    warm.pipeline(backends=f'[backends.b]\ncompiler = "blind:{compiler}"')
    run = warm.run(*flags)
    assert (run["s/c@b"]["reduction"] or {}).get("ops_after") == operators
    ended = run_reproducer(run.bundle("s/c@b"), tmp_path / "zip")
    assert "AssertionError: Tensor-likes are not close" in ended.stderr or "Scalars" in ended.stderr
