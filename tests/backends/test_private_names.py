"""A compiler that lacks a hook, or never calls it, neither passes nor takes the blame."""

from importlib.util import find_spec

import pytest
import torch

from orchestrator.worker.processes import children, private

BANS = 'stages = ["dynamo", { name = "aot", check_not = ["relu"] }, "inductor"]'
NO_BREAKS = 'stages = [{ name = "dynamo", max_graph_breaks = 0 }]'
PASSES = 'stages = ["export", "to_edge", { name = "run_passes", passes = ["RemoveNoopPass"] }]'
# The case's own file changes the compiler, as another release of it might.
CHANGES = {
    "save_output_code is never called": (
        '"inductor"',
        """
        from torch._inductor.graph import GraphLowering as G
        write = G.compile_to_module
        def quietly(self):
            G.save_output_code = None
            return write(self)
        G.compile_to_module = quietly
        """,
        "did not call save_output_code",
    ),
    "inner_compile is never called": (
        f'"inductor"\n{BANS}',
        """
        from torch._inductor import compile_fx
        compile_fx.compile_fx = lambda module, *args, **kwargs: module.forward
        """,
        "did not call inner_compile",
    ),
    "compile_fx_inner is gone": (
        '"inductor"',
        "from torch._inductor import compile_fx\ndel compile_fx.compile_fx_inner",
        "lacks torch._inductor.compile_fx:compile_fx_inner",
    ),
    "graph breaks are not counted": (
        f'"inductor"\n{NO_BREAKS}',
        """
        from torch._dynamo.symbolic_convert import InstructionTranslatorBase as T
        start = T.__init__
        def deaf(self, *args, **kwargs):
            self.log_graph_break = lambda *args, **kwargs: None
            start(self, *args, **kwargs)
        T.__init__ = deaf
        Model.forward = lambda self, x: (x.sin(), torch._dynamo.graph_break())[0].cos()
        """,
        "did not tell of a graph break",
    ),
    "aoti's entry is gone": (
        '"aoti"',
        "del torch._inductor.aoti_compile_and_package",
        "has no attribute 'aoti_compile_and_package'",
    ),
    "the thread pool's reset is gone": (
        '"executorch"',
        """
        from executorch.extension.pybindings import portable_lib
        del portable_lib._unsafe_reset_threadpool
        """,
        "cannot import name '_unsafe_reset_threadpool'",
    ),
    "an edge program's member is renamed": (
        f'"executorch"\n{PASSES}',
        """
        from executorch import exir
        to_edge = exir.to_edge
        def renamed(*args, **kwargs):
            edge = to_edge(*args, **kwargs)
            program = vars(edge).pop("_edge_programs")["forward"]
            edge.exported_program = lambda name="forward": program
            return edge
        exir.to_edge = renamed
        exir.EdgeProgramManager.methods = {"forward"}
        """,
        "has no attribute '_edge_programs'",
    ),
    "an executable has no text": (
        '"tvm"\nstages = ["export", "import", { name = "build", check_not = ["relu"] }]',
        "from tvm import relax\ndel relax.VMExecutable.as_text",
        "lacks tvm.relax:VMExecutable.as_text",
    ),
    "a stage gives no text": (
        '"mute:STAGES"\nstages = [{ name = "lower", check_not = ["relu"] }, "load"]',
        "",
        'the stage "lower" gave no text to check',
    ),
}
MUTE = """
def lower(program):
    lower.program = program
    return b""

def load(data):
    return lower.program.module()

STAGES = [lower, load]
"""


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CHANGES)
def test_it_is_an_infrastructure_error(warm, name):
    compiler, change, said = CHANGES[name]
    for package in ("executorch", "tvm"):  # `nox -s releases` installs torch alone
        if compiler.startswith(f'"{package}"') and not find_spec(package):
            pytest.skip(f"needs {package}")
    warm.write("mute.py", MUTE)
    warm.case("net", more=change)
    warm.pipeline(backends=f"[backends.b]\ncompiler = {compiler}")
    run = warm.run("--no-reduce")
    assert (run.status, run["s/net@b"]["kind"]) == (3, "infrastructure")
    assert said in run["s/net@b"]["message"]


def test_graphs_that_need_no_code_pass(warm):
    warm.case("same", "x.contiguous()")
    warm.case("backward", "x + 1", "[torch.ones(2, requires_grad=True)]")
    warm.pipeline(backends='[backends.b]\ncompiler = "inductor"')
    assert set(warm.run("--no-reduce", "--jobs", 1).column("outcome").values()) == {"passed"}


def test_a_compilers_own_missing_name_is_still_its_fault(warm):
    warm.write("own.py", "import os\n\ndef compile(program):\n    return os._nothing")
    warm.case("net")
    warm.pipeline(backends='[backends.b]\ncompiler = "own:compile"')
    assert warm.run("--no-reduce")["s/net@b"]["kind"] == "compile"


@pytest.mark.parametrize("option", ["freezing", "fx_wrapper"])
def test_an_option_that_takes_another_path_is_no_silent_hook(warm, option):
    warm.case("net", "x @ self.w", init="self.w = nn.Parameter(torch.ones(3, 3))")
    warm.pipeline(backends=f'[backends.b]\ncompiler = "inductor"\noptions.{option} = true')
    assert warm.run("--no-reduce")["s/net@b"]["outcome"] == "passed"


def test_a_child_runs_a_backward_pass_where_autograd_would_refuse_it(monkeypatch):
    def gradient():
        x = torch.ones(1, requires_grad=True)
        return torch.autograd.grad(x * 3, x)[0].item()

    # A build for the CPU starts no threads, so the flag is set here as a fork would set it.
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: "cuda")
    monkeypatch.setattr(private, "_refusal", private._refusal.__wrapped__)
    flag = private._refusal()
    flag.value = 1
    try:
        with pytest.raises(RuntimeError, match="fork"):
            gradient()
        assert children.result_of(gradient, 60, None)[0] == 3
    finally:
        flag.value = 0
