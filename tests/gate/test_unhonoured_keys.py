"""A key that a test would ignore is refused, and what weakens a pass is said aloud."""

import pytest

INDUCTOR = '[backends.b]\ncompiler = "inductor"\n'
COMMAND = '[suites.c]\ncommand = ["python", "train.py"]\n'
CASES = '[suites.s]\ncases = ["cases/*.py"]\n'
BANS = 'stages = [{ name = "dynamo", check_not = ["relu"] }]\n'
TVM = '[backends.b]\ncompiler = "tvm"\n'


@pytest.mark.parametrize(
    ("backends", "suites", "said"),
    [
        (INDUCTOR + BANS, COMMAND, "a command cannot honour check_not"),
        (INDUCTOR + BANS, COMMAND + CASES, "a command cannot honour check_not"),
        (INDUCTOR + "fullgraph = true", COMMAND, "cannot honour fullgraph"),
        (INDUCTOR + "dynamic = false", COMMAND, "cannot honour dynamic"),
        (INDUCTOR, COMMAND + "budgets = { latency = 1.2 }", "cannot honour budgets"),
        (INDUCTOR, COMMAND + 'disable = ["fusion"]\n' + CASES, "cannot honour disable"),
        (INDUCTOR, f'{COMMAND}[[overrides]]\ntest = "c/train.py::Net@b"\n{BANS}', "check_not"),
        (TVM, '[suites.r]\ncases = ["a.relax"]\ntraining = true', "Relax case cannot honour"),
        (
            '[backends.b]\ncompiler = "aoti"\nstages = [{ name = "export", max_graph_breaks = 0 }]',
            CASES,
            "is about torch.compile",
        ),
        (TVM + 'passes = ["FuseOps"]\nstages = ["export", "import", "build"]', CASES, "optimize"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(warm, backends, suites, said):
    warm.case("a")
    warm.write("a.relax", "")
    warm.pipeline(backends=backends, suites=suites)
    for command in ("check", "run"):
        run = warm.run(command=command)
        assert run.status == 2 and said in run.output


def test_how_to_compile_may_stand_on_a_backend_that_cases_share(warm):
    warm.case("a")
    warm.pipeline(backends=INDUCTOR + "dynamic = true", suites=COMMAND + CASES)
    assert warm.run(command="check").status == 0


def test_checks_for_a_misspelt_test_are_red(warm):
    warm.case("ranker")
    warm.pipeline('[[overrides]]\ntest = "s/rnaker@toy"\nlimits = { min_sqnr = 30 }')
    run = warm.run()
    assert run.status == 1 and "matches no test, so its checks hold nothing" in run.output


def test_what_weakens_a_pass_is_in_the_terminal_and_the_summary(warm):
    warm.case("half", "x.relu(), x * torch.nan")
    warm.pipeline()
    run = warm.run()
    said = "all NaN in the reference, which proves little: output 1 (s/half@toy)"
    assert run.status == 0 and f"caveat: {said}" in run.output
    assert said in (run.artifacts / "summary.md").read_text()


def test_unreduced_bugs_of_two_backends_have_a_zip_each(warm):
    warm.case("a")
    backend = '[backends.{}]\ncompiler = "toy:buggy"\noptions = {{ bug = "run" }}\n'
    warm.pipeline("[reduction]\nseconds = 0", backend.format("one") + backend.format("other"))
    assert len(set(warm.run().column("bundle").values()) - {None}) == 2
