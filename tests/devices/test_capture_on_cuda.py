"""Capture in a process that has opened CUDA, and so cannot be forked. torch only says it has."""

import shutil
import textwrap
from pathlib import Path

import pytest
from capture.recorded import PROGRAMS, failures, record, unjudged
from support import Project

pytestmark = pytest.mark.exhaustive
HEAD = """
import as_on_gpu, backends, contextlib, itertools, pytest, torch, unsteady
from torch import nn

SCALE, LOG = 2.0, []

def unguarded(function, backend="aot_eager"):
    options = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    return torch.compile(function, backend=backend, options=options)

class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.2))
        self.calls, self.seen = 0, []

    def forward(self, x):
        self.seen.append(x.mean())
        LOG.append(1)
        x.mul_(2)
        self.last = self.layers(x) * SCALE
        return self.last

@torch.library.custom_op("mine::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    counted.runs += 1
    if counted.runs in counted.fails_at:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    return x * 3

counted.register_fake(torch.empty_like)

@pytest.fixture(autouse=True)
def _afresh():
    torch.compiler.reset()
    counted.runs, counted.fails_at = 0, ()
    yield
    assert not as_on_gpu.forks

def replaying(stale):
    return lambda graph, inputs, options: unsteady.Replaying(graph.forward, stale)
"""
TESTS = {
    "stale_global": """
        global SCALE
        model = unguarded(Counting())
        model(torch.randn(3, 4))
        SCALE = 3.0
        model(torch.randn(3, 4))
    """,
    "late_hook": """
        model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        compiled = torch.compile(model, backend="aot_eager")
        for call in range(40):
            if call == 30:
                model[0].register_forward_hook(lambda *given: given[-1] + 1)
            compiled(torch.randn(3, 4))
    """,
    "lost_write": """
        def step(weight, x):
            weight.add_(x)
            return x + 1
        weight = nn.Parameter(torch.ones(3), requires_grad=False)
        torch.compile(step, backend=backends.without_writes)(weight, torch.ones(3))
        session.current().finish()
        assert weight.tolist() == [1, 1, 1]
    """,
    "state": """
        def train(compile):
            torch.manual_seed(0)
            LOG.clear()
            model, inputs = Counting(), torch.randn(5, 3, 4)
            compiled, optimizer = compile(model), torch.optim.SGD(model.parameters(), 0.1)
            for x in inputs:
                output = compiled(x)
                assert output is model.last
                output.square().sum().backward()
                optimizer.step()
            state = [x.tolist() for x in (inputs, torch.rand(2), *model.state_dict().values())]
            return state, len(LOG), len(model.seen)
        assert train(lambda x: torch.compile(x, backend="eager")) == train(lambda x: x)
    """,
    "default_device": """
        x = torch.randn(40, 3)
        with torch.device("meta"):
            torch.compile(lambda x: torch.tanh(x), backend=backends.swapped)(x)
    """,
    "breaks": """
        numbers = itertools.count()
        draw = torch.compiler.disable(lambda: next(numbers))
        torch.compile(lambda x: x.sin() + draw(), backend="aot_eager")(torch.ones(2))
        assert next(numbers) == 1
    """,
    "long_run": """
        compiled, extra = torch.compile(lambda x: counted(x), backend="eager"), []
        session.FREE_SECONDS = session.SHARE = 0
        for call in range(1, 300):
            counted.runs = 0
            compiled(torch.ones(2))
            extra += [call] * (counted.runs > 1)
        open("ran_eager_in", "w").write(str(extra))
    """,
    "stream_capture": """
        compiled = torch.compile(lambda x: counted(x), backend="eager")
        compiled(torch.ones(2))
        as_on_gpu.capturing.append(True)
        counted.runs = 0
        compiled(torch.ones(2))
        as_on_gpu.capturing.clear()
        assert counted.runs == 1
    """,
    "short_once": """
        counted.fails_at = [2]
        torch.compile(lambda x: counted(x), backend="eager")(torch.ones(2))
    """,
    "no_room": """
        compiled = torch.compile(lambda x: counted(x), backend="eager")
        compiled(torch.ones(2))
        counted.runs, counted.fails_at = 0, range(2, 99)
        assert compiled(torch.ones(2)).tolist() == [3, 3]
    """,
    "own_shortage": """
        compiled = torch.compile(lambda x: counted(x), backend="eager")
        counted.fails_at = [1]
        with pytest.raises(torch.OutOfMemoryError):
            compiled(torch.ones(2))
        compiled(torch.ones(2))
    """,
    **{
        name: f"""
            session.FREE_SECONDS = session.SHARE = 0
            options, backend = {{"triton.cudagraphs": True}}, replaying({name == "stale_replay"})
            compiled = torch.compile(lambda x: x.sin(), backend=backend, options=options)
            for size in [5] * 200 + [7] * 3:
                compiled(torch.rand(size) * (size == 7) / 99 + 1)
        """
        for name in ("right_replay", "stale_replay")
    },
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    shutil.copytree(PROGRAMS, project.root, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("unsteady.py"), project.root)
    return project


@pytest.fixture(scope="module")
def recording(project):
    bodies = {k: textwrap.indent(textwrap.dedent(x), "    ") for k, x in TESTS.items()}
    tests = [f"def test_{name}():{body}" for name, body in bodies.items()]
    head = f"{HEAD}\nfrom _regress.worker.recording import session"
    project.write("on_cuda.py", "\n".join([head, *tests]))
    return record(project, "-m", "pytest", "-q", "-p", "no:cacheprovider", "on_cuda.py")


def verdicts(recording, name):
    found = (x for x in recording.calls.values() if f"::test_{name}::" in x.name)
    return [x for calls in found for x in calls.verdicts]


def test_the_program_is_never_forked_and_notices_nothing(recording):
    assert recording.ended.status == 0


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("stale_global", "call 2, off by"),
        ("late_hook", "call 31, off by"),
        ("lost_write", "call 1, off by"),
        ("default_device", "call 1, off by"),
        ("stale_replay", "call 203, off by"),
        ("no_room", "not judged: the GPU ran out of memory"),
    ],
)
def test_what_is_red(recording, name, start):
    assert failures(recording, f"::test_{name}::")[0].startswith(start)


@pytest.mark.parametrize("name", ["state", "right_replay", "short_once", "own_shortage"])
def test_a_right_function_passes_as_a_whole(recording, name):
    assert not failures(recording, f"::test_{name}::")
    assert any(x.level == "function" and x.is_whole_pass for x in verdicts(recording, name))


def test_gradients_are_judged_by_the_graph_after_the_weights_have_moved_on(recording):
    graphs = [x for x in verdicts(recording, "state") if x.level == "graph"]
    assert len(graphs) >= 3 and all(x.is_whole_pass and x.report.gradients for x in graphs)


def test_python_between_graphs_is_not_run_again(recording):
    found = verdicts(recording, "breaks")
    assert {(x.level, x.is_whole_pass) for x in found} == {("function", False), ("graph", True)}


def test_nothing_runs_in_a_call_that_is_not_judged(project, recording):
    judged = sorted({x.call for x in verdicts(recording, "long_run")})
    assert (project.root / "ran_eager_in").read_text() == str(judged) and len(judged) < 30


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_right_programs_pass_there_too(project, backend):
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "as_on_gpu", "sound_checks.py"
    recording = record(project, *arguments, env={"BACKENDS": backend})
    assert (recording.ended.status, failures(recording)) == (0, [])
    assert all("test_compiled_autograd" in name for name in unjudged(recording))
