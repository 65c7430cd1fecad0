"""Limits and budgets of compile health on cases, and what the reports say of them."""

import json
import shutil

import pytest
from support import run_reproducer

from orchestrator import cli
from orchestrator.reports import actions
from orchestrator.results import load_results

PRINT, PID, ITEM = 'print("", end="")', "os.getpid()", "x.sum().item()"
SIZES = "def get_calls():\n    for n in {}:\n        yield [torch.randn(n, 3)]\n"


def backend(name="b", checks="", keys=""):
    stage = f'{{ name = "dynamo"{checks and ", " + checks} }}'
    return f'[backends.{name}]\ncompiler = "inductor"\nstages = [{stage}]\n{keys}\n'


RATCHET = backend(keys="budgets = { graph_breaks = 0, recompiles = 0 }")


def write(project, *lines, more="", init=""):
    body = "".join(f"    {line}\n    x = x.sin()\n" for line in lines)
    forward = f"def forward(self, x):\n    x = x.cos()\n{body}    return x"
    project.case("net", forward, init=init, more=f"import os\n{more}")


def line_of(project, text):
    lines = (project.root / "cases/net.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def against_base(project):
    return project.run("--baseline", "base", "--jobs", 1)


@pytest.fixture(scope="module")
def swapped(shared_warm):
    """The base has two breaks. One stays and moves, and the other gives way to a new one."""
    shared_warm.pipeline(backends=RATCHET + backend("free"))
    write(shared_warm, PRINT, PID)
    shared_warm.run("--artifacts", "base", "--jobs", 1)
    write(shared_warm, f"{ITEM}  # <b>", "x = x + 1", 'print("other", end="")')
    return against_base(shared_warm)


def test_a_swapped_break_is_red_with_its_line_and_nothing_else(swapped, shared_warm):
    result, place = swapped["s/net@b"], f"cases/net.py:{line_of(shared_warm, ITEM)}"
    assert (swapped.status, result["outcome"], result["kind"]) == (1, "failed", "check")
    assert result["metrics"]["graph_breaks"] == 2
    assert "1 graph break is new" in result["message"] and place in result["message"]
    assert result["reduction"] is None and result["bundle"] is None
    for name in ("summary.md", "junit.xml"):
        text = (swapped.artifacts / name).read_text()
        assert place in text and "Tensor.item()" in text and "not tried here" in text
        assert "print(" not in text
    assert place in swapped.output and ITEM in swapped.output and "print(" not in swapped.output


def test_without_a_budget_it_is_named_and_does_not_block(swapped):
    result = swapped["s/net@free"]
    assert (result["outcome"], result["blocking"]) == ("passed", False)
    assert "new graph break" in swapped.output.partition("PASSED  s/net@free")[2]
    assert [x["subject"] for x in result["health_change"]["mended"]] == ["getpid"]


def test_the_annotation_is_on_that_line(swapped, shared_warm, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(shared_warm.root.parent))
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    actions.publish(load_results(swapped.artifacts), shared_warm.root)
    (error,) = [x for x in capsys.readouterr().out.splitlines() if x.startswith("::error")]
    place = f"file={shared_warm.root.name}/cases/net.py,line={line_of(shared_warm, ITEM)},"
    assert place in error and "Tensor.item()" in error


def test_the_page_marks_the_source_beside_the_base(swapped):
    page = (swapped.artifacts / "report.html").read_text()
    base, now = page.partition('id="health"')[2].split("<span>this run</span>")[:2]
    assert PID in base and "mended graph break" in base
    assert f"{ITEM}  # &lt;b&gt;" in now and "new graph break" in now


def test_a_merge_comes_to_the_same_verdict(swapped, shared_warm, monkeypatch):
    assert shared_warm.run("--artifacts", "shard", "--jobs", 1).status == 0
    monkeypatch.chdir(shared_warm.root)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    assert cli.main(["merge", "shard", "--baseline", "base", "--artifacts", "merged"]) == 1
    (merged,) = (x for x in load_results("merged").results if x.blocking)
    (ran,) = (x for x in load_results(swapped.artifacts).results if x.blocking)
    assert (merged.message, merged.fingerprint) == (ran.message, ran.fingerprint)


@pytest.mark.exhaustive
def test_an_accepted_break_covers_no_other(warm):
    warm.pipeline(backends=RATCHET)
    write(warm)
    warm.run("--artifacts", "base")
    write(warm, PRINT)
    against_base(warm)
    assert warm.run(command="accept").status == 0
    write(warm, "x = x + 1", PRINT)
    assert against_base(warm)["s/net@b"]["outcome"] == "known"
    write(warm, PID)
    assert against_base(warm)["s/net@b"]["outcome"] == "failed"


@pytest.mark.exhaustive
def test_a_base_that_was_itself_red_excuses_only_its_own_breaks(warm):
    warm.pipeline(backends=RATCHET + backend("limited", "max_graph_breaks = 0"))
    write(warm)
    warm.run("--artifacts", "base", "--jobs", 1)
    write(warm, PRINT, PID)
    shutil.copy(against_base(warm).artifacts / "results.json", warm.root / "base")
    write(warm, PID)
    assert against_base(warm).column("outcome") == {"s/net@b": "fixed", "s/net@limited": "known"}
    write(warm, PRINT, "open(os.devnull).close()")
    assert set(against_base(warm).column("outcome").values()) == {"failed"}


def test_a_second_break_of_the_same_kind_and_a_new_recompile_each_count(warm):
    lenient = backend("lenient", keys="budgets = { graph_breaks = 1 }")
    warm.pipeline(backends=RATCHET + lenient)
    write(warm, PRINT, more=SIZES.format((2, 2)))
    warm.run("--artifacts", "base", "--jobs", 1)
    write(warm, PRINT, PRINT, more=SIZES.format((2, 3)))
    run = against_base(warm)
    assert run.column("outcome") == {"s/net@b": "failed", "s/net@lenient": "passed"}
    assert "1 graph break is new; budgets.recompiles is 0" in run["s/net@b"]["message"]
    assert "x.size(0) was 2, and is now 3" in run.output and "not blocking" not in run.output


@pytest.mark.exhaustive
def test_a_limit_that_the_base_broke_too_hides_no_other(warm):
    warm.pipeline(backends=backend(checks="max_graph_breaks = 0, max_recompiles = 0"))
    write(warm, PRINT, more=SIZES.format((2, 2)))
    warm.run("--artifacts", "base")
    write(warm, PRINT, more=SIZES.format((2, 3)))
    result = against_base(warm)["s/net@b"]
    assert result["outcome"] == "failed" and "max_recompiles = 0: found 1" in result["message"]


def test_a_limit_on_recompiles_needs_no_reduction_and_its_script_shows_it(warm, tmp_path):
    limits = backend("one", "max_recompiles = 1") + backend("two", "max_recompiles = 2")
    warm.pipeline(backends=limits)
    write(warm, PRINT, more=SIZES.format((2, 3, 1)))
    run = warm.run("--jobs", 1)
    assert run["s/net@one"]["message"].startswith("max_recompiles = 1: found 2 (")
    assert run["s/net@one"]["reduction"] is None
    assert (run["s/net@two"]["outcome"], run["s/net@two"]["metrics"]["recompiles"]) == ("passed", 4)
    ended = run_reproducer(run.bundle("s/net@one"), tmp_path / "zip")
    assert "AssertionError: max_recompiles = 1: found 2" in ended.stderr


def test_the_judges_own_compiles_and_varied_runs_do_not_count(warm):
    checks = "max_graph_breaks = 1, max_recompiles = 0"
    backends = backend("b", checks, 'reference = "other"\nruns = 3') + backend("other")
    warm.pipeline('backends = ["b"]', backends=backends)
    forward = """
    def forward(self, x):
        self.seen += 1
        x = self.norm(x) if x.min() >= 0 else x * x.max().item()
        return x + self.seen
    """
    init = 'self.norm = nn.LayerNorm(3)\nself.register_buffer("seen", torch.zeros(1))'
    warm.case("stateful", forward, "[torch.rand(2, 3)]", init)
    warm.case("plain", "x.sin() if x.min() >= 0 else x * x.max().item()", "[torch.rand(2, 3)]")
    run = warm.run("--jobs", 1)
    for result in run.results.values():
        assert (result["outcome"], result["metrics"]) == (
            "passed",
            {"graph_breaks": 1, "recompiles": 0},
        )


@pytest.mark.exhaustive
def test_a_known_wrong_result_hides_no_new_break(warm):
    warm.write(
        "own.py", "def wrong(module, inputs):\n    return lambda *x: [y + 1 for y in module(*x)]"
    )
    keys = 'compiler = "inductor"\ntorch_backend = "own:wrong"\nbudgets.graph_breaks = 0'
    known = '[[known_failures]]\ntest = "*"\nkind = "compute"'
    warm.pipeline(known, backends=f"[backends.b]\n{keys}")
    write(warm)
    assert warm.run("--artifacts", "base")["s/net@b"]["outcome"] == "known"
    write(warm, PRINT)
    run = against_base(warm)
    assert run.status == 1 and "1 graph break is new" in run["s/net@b"]["message"]


@pytest.mark.exhaustive
def test_mending_a_break_in_a_loop_may_uncover_an_old_one(warm):
    warm.pipeline(backends=RATCHET)
    forward = "def forward(self, x):\n    for _ in range(2):\n        x = helper(x)\n"
    forward += "{}    {}\n    return x + 1"
    helper = "import os\ndef helper(x):\n    return x.sin()"
    warm.case("net", forward.format(f"        {PRINT}\n", PID), more=helper)
    warm.run("--artifacts", "base")
    warm.case("net", forward.format("", PID), more=helper)
    assert against_base(warm).status == 0
    warm.case("net", forward.format("", ITEM), more=helper)
    assert against_base(warm).status == 1


def test_a_baseline_without_compile_health_is_a_caveat(warm):
    warm.pipeline(backends=RATCHET)
    write(warm, PRINT)
    report = warm.run().report
    del report["results"][0]["health"]
    warm.write("base/results.json", json.dumps(report))
    run = against_base(warm)
    assert run.status == 0 and "budgets.graph_breaks was not checked" in run.output


def test_a_pass_that_bypasses_the_caches_and_skipped_cuda_graphs_are_lost_caches(warm):
    warm.pipeline(backends='[backends.b]\ncompiler = "inductor"\nbudgets.lost_caches = 0')
    write(warm)
    caches = warm.run("--artifacts", "base")["s/net@b"]["health"]["caches"]
    assert sorted(x.partition(",")[0] for x in caches) == [
        "AOTAutograd cache: miss",
        "FX graph cache: miss",
    ]
    setting = "torch._inductor.config.post_grad_custom_post_pass = lambda graph: None"
    write(warm, more=f"{setting}\ntorch._inductor.config.triton.cudagraphs = True")
    run = against_base(warm)
    assert (
        run.status == 1 and "the FX graph cache cannot hold it: Unsupported post grad" in run.output
    )
    assert "new skipped CUDA graph" in run.output


def test_a_backend_that_exports_cannot_honour_these_keys(warm):
    warm.case("net")
    warm.pipeline("budgets.recompiles = 0")
    run = warm.run()
    assert run.status == 2 and "budgets.recompiles is about torch.compile" in run.output
