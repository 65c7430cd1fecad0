"""What the recorder says of real compiles, in this process and with Dynamo's cheapest backend."""

import copy
import dataclasses
import inspect
import json
import os
import statistics

import pytest
import torch
from torch import nn

from orchestrator.worker.health.recorder import HealthRecorder

X = torch.arange(12.0).reshape(4, 3)


def recorded(function, *calls, backend="eager", **settings):
    """A call is a tuple of arguments, or a function of the compiled one."""
    torch._dynamo.reset()
    recorder, compiled = HealthRecorder(), torch.compile(function, backend=backend, **settings)
    recorder.start()
    try:
        for call in calls or [(X,)]:
            call(compiled) if callable(call) else compiled(*call)
    finally:
        recorder.stop()
        torch._dynamo.reset()
    health = recorder.health()
    assert not health.gap
    return health


def five_breaks(x):
    x = x.sin()
    print("", end="")  # 1
    if x.sum() > -100:  # 2
        x = x + 1
    x = x * x.max().item()  # 3
    os.getpid()  # 4
    x = x.cos()
    torch._dynamo.graph_break()  # 5
    return x.relu()


def test_each_break_has_its_line_and_reason():
    health = recorded(five_breaks)
    breaks = health.of("break")
    assert [x.code[-3:] for x in breaks] == ["# 1", "# 2", "# 3", "# 4", "# 5"]
    assert breaks[0].line == five_breaks.__code__.co_firstlineno + 2
    assert {(x.file, x.function) for x in breaks} == {(os.path.relpath(__file__), "five_breaks")}
    for event, word in zip(
        breaks, ["builtin", "branching", "item", "skipped", "graph_break"], strict=True
    ):
        assert word in event.reason and event.cure
    explained = torch._dynamo.explain(five_breaks)(X)
    assert (len(breaks), health.graphs) == (explained.graph_break_count, explained.graph_count)
    assert health.listings[0].lines == tuple(inspect.getsource(five_breaks).splitlines())
    assert health.seconds > 0


class Block(nn.Module):
    def forward(self, x):
        return x.sin() * x.sum().item() + x.max().item()


def deep(x, block=Block()):  # noqa: B008
    for _ in range(3):
        x = block(x.cos())
    return x


def test_a_break_counts_once_however_deep_and_often_it_is_met():
    health = recorded(deep, (X,), (X.double(),))
    assert [x.function for x in health.of("break")] == ["Block.forward"] * 2
    assert [x.function for x in health.of("skip")] == ["deep"]


def in_loop(x):
    for _ in range(2):
        if x.sum() > 0:
            x = x + 1
    return x


def in_try(x):
    try:
        os.getpid()
    finally:
        x = x + 1
    return x


@pytest.mark.parametrize(("function", "code"), [(in_loop, "if x.sum"), (in_try, "os.getpid")])
def test_a_break_that_cannot_be_resumed_from_counts_and_skips_its_function(function, code):
    health = recorded(function)
    assert [x.kind for x in health.events] == ["break", "skip"]
    assert all(x.code.startswith(code) for x in health.events)


def test_a_break_in_a_library_is_laid_at_each_line_that_calls_it():
    def twice(x):
        y = copy.deepcopy(x + 1)
        return copy.deepcopy(y + 1) * statistics.fmean([1.0])

    breaks = [x for x in recorded(twice).of("break") if x.subject == "deepcopy"]
    assert [x.code[:6] for x in breaks] == ["y = co", "return"]
    assert all(x.is_users for x in breaks)


def test_an_error_under_fullgraph_is_no_break_and_reaches_the_program():
    def call(compiled):
        with pytest.raises(torch._dynamo.exc.Unsupported):
            compiled(X)

    assert recorded(five_breaks, call, fullgraph=True).events == ()


def test_a_suppressed_error_is_a_skipped_function():
    with torch._dynamo.config.patch(suppress_errors=True):
        (event,) = recorded(scaled, backend=lambda graph, inputs: 1 / 0).events
    assert (event.kind, event.function) == ("skip", "scaled")


def scaled(x, scale=2, table=None):
    y = x + 1
    for key in table or ():
        y = y + table[key]
    return y * (len(scale) if isinstance(scale, str) else scale)


@pytest.mark.parametrize(
    ("second", "told", "code"),
    [
        ((X[:3],), "a size changed: x.size(0) was 4, and is now 3", "y = x + 1"),
        ((X, 5), "a Python number changed: scale was 2, and is now 5", "return y"),
        ((X.double(),), "a dtype changed: x.dtype was Float, and is now Double", "y = x + 1"),
        ((X[0],), "a rank changed: x.dim() was 2, and is now 1", "y = x + 1"),
        ((X.t().contiguous().t(),), "x.stride(0) was 3, and is now 1", "y = x + 1"),
        ((X.clone().requires_grad_(),), "x.requires_grad was False, and is now True", "y = x"),
        (lambda f: torch.no_grad()(f)(X), "a mode of torch changed: grad_mode", "def scaled"),
    ],
)
def test_a_recompile_has_its_guard_both_values_and_the_guards_line(second, told, code):
    (event,) = recorded(scaled, (X,), second).events
    assert event.why.endswith(told) and event.code.startswith(code)
    assert (event.kind, event.function, event.attempt) == ("recompile", "scaled", 1)


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def test_a_counter_on_a_module_is_named_as_the_user_wrote_it():
    first, second = recorded(Counting(), (X,), (X,), (X,)).events
    assert first.why == "an attribute or a key was added: self.calls"
    assert second.why == "a Python number changed: self.calls was 1, and is now 2"
    assert second.code == "self.calls += 1" and "make self.calls a tensor" in second.cure


def test_a_project_that_pip_copied_is_shown_in_its_checkout(tmp_path, monkeypatch):
    text = 'def step(x):\n    print(end="")\n    return x + 1\n'
    origin = json.dumps({"url": (tmp_path / "project").as_uri(), "dir_info": {}})
    files = {"site-packages/own-1.dist-info/direct_url.json": origin}
    names = "project/src/own.py", "site-packages/own.py", "site-packages/other.py"
    for name, content in (files | dict.fromkeys(names, text)).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path / "project")
    events = []
    for name in names[1:]:
        exec(compile(text, tmp_path / name, "exec"), scope := {})
        events += recorded(scope["step"]).events
    assert (events[0].place, events[0].inside, events[1].inside) == (
        "src/own.py:2",
        "",
        "other.py:2",
    )


def test_a_return_to_an_earlier_mode_is_not_taken_for_the_cause():
    calls = [(X,), (X.double(),), (X[:3],)]
    assert [x.subject for x in recorded(scaled, *calls).events] == ["x.dtype", "x.size(0)"]


def test_the_limit_on_recompiles_skips_the_function():
    with torch._dynamo.config.patch(recompile_limit=2):
        health = recorded(scaled, (X, "a"), (X, "b"), (X, "c"), (X, "d"))
    assert [x.kind for x in health.events] == ["recompile", "recompile", "skip"]
    assert "recompile limit" in health.events[-1].reason


def test_no_value_of_the_programs_data_is_kept():
    token, name, big = "".join(reversed("321-nekot")), "".join(reversed("ecila")), 987_654_000 + 321
    calls = [(X, token), (X, token + "x"), (X, big), (X, big + 1), (X, 1 / 81)]
    calls += [(X, 2, {name: X}), (X, 2, {name: X[0] + 1}), (X, 2, {name + "s": X})]
    health = recorded(scaled, *calls, dynamic=False)
    assert len(health.events) == len(calls) - 1
    text = json.dumps([dataclasses.asdict(event) for event in health.events])
    assert not any(secret in text for secret in (token, name, "98765", "01234"))
    assert "about 1e+09" in text


def by_python_size(x):
    y = x.sin()
    return y + sum(range(x.shape[0]))


def test_mark_dynamic_is_advised_only_where_it_works():
    first, second = X.clone(), X[:3].clone()
    (event,) = recorded(scaled, (first,), (second,)).events
    assert "torch._dynamo.mark_dynamic(x, 0)" in event.cure
    torch._dynamo.mark_dynamic(first, 0)
    assert recorded(scaled, (first,), (second,)).events == ()
    events = recorded(by_python_size, (X,), (second,), (X[:2],)).events
    assert all("will not help" in event.cure for event in events)
    assert [event.code[:14] for event in events] == ["return y + sum"] * 2


def test_the_other_cures_work():
    def cured(x, scale):
        if not torch.compiler.is_compiling():
            print("", end="")
        x = torch.where(x.sum() > 0, x + 1, x)
        return x * x.max().item() * scale + x.nonzero().sum()

    settings = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    with torch._dynamo.config.patch(settings):
        assert recorded(cured, (X, torch.tensor(2)), (X, torch.tensor(5))).events == ()


def test_it_adds_no_compile_and_changes_none_of_dynamos_counts():
    def counts(listening):
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        recorder, compiled = HealthRecorder(), torch.compile(five_breaks, backend="eager")
        if listening:
            recorder.start()
        outputs = [compiled(x).tolist() for x in (X, X[:3])]
        recorder.stop()
        assert bool(recorder.health().events) == listening
        return outputs, copy.deepcopy(torch._dynamo.utils.counters)

    assert counts(listening=True) == counts(listening=False)


def test_a_fault_of_the_recorder_is_a_gap_and_no_error_of_the_program(monkeypatch):
    monkeypatch.setattr(HealthRecorder, "broke", lambda self, found: 1 / 0)
    torch._dynamo.reset()
    recorder = HealthRecorder()
    recorder.start()
    assert torch.equal(torch.compile(five_breaks, backend="eager")(X), five_breaks(X))
    recorder.stop()
    assert "ZeroDivisionError" in recorder.health().gap
