"""Exact minima of programs with control flow, on function compilers."""

import pytest
import torch
from support import case_text

from orchestrator.model.operator_names import short_operator
from orchestrator.model.reports import Failure, Signature
from orchestrator.worker.formats.pytorch.capture import Capture
from orchestrator.worker.formats.pytorch.source import Source
from orchestrator.worker.portable.case import Case
from orchestrator.worker.programs.evaluate import flow_of

COMPILERS = """
import torch

def nodes(module):
    graphs = (x for x in module.modules() if isinstance(x, torch.fx.GraphModule))
    return [(graph, node) for graph in graphs for node in graph.graph.nodes]

def spoil(module, is_hit):
    for graph, node in nodes(module):
        if node.target is torch.ops.aten.relu.default and is_hit(graph):
            node.target = torch.ops.aten.exp.default
            graph.recompile()
    return module

def anywhere(program):
    return spoil(program.module(), lambda graph: True)

def in_a_body(program):
    module = program.module()
    return spoil(module, lambda graph: graph is not module)

def refuses(program, needs):
    targets = {part for _, x in nodes(program.graph_module) for part in str(x.target).split(".")}
    if targets >= set(needs):
        raise RuntimeError("cannot lower this graph")
    return program.module()

def by_name(program):
    if "body.0.weight" in program.state_dict:
        raise RuntimeError("cannot lower this graph")
    return program.module()
"""
IMPORTS = """
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint
"""
PROGRAMS = {
    "cond": """
        def forward(self, x):
            h = x.tanh() + 2
            yes = lambda t: ((t * self.scale).sin().relu() + h, t.cos())
            a, b = torch.cond(h.sum() > 0, yes, lambda t: (t.neg(), t.sqrt()), (h,))
            return a * b
    """,
    "while_loop": """
        def forward(self, x):
            step = lambda i, t, u: (i + 1, (t * self.scale).sin().relu() + u, u.cos())
            _, a, b = torch.while_loop(lambda i, t, u: i < 3, step, (torch.tensor(0), x, x.tanh()))
            return a * b
    """,
    "scan": """
        def forward(self, x):
            def step(state, row):
                new = (state[0] * self.scale + row[0]).relu()
                return (new, state[1] + row[1]), new.sin()
            (_, total), steps = scan(step, (x[0].cos(), x[1].sin()), (x, x.tanh()))
            return steps + total
    """,
    "map": """
        def forward(self, x):
            return map_rows(lambda row: (row * self.scale).sin().relu().cos(), x.tanh()) + 1
    """,
    "flex_attention": """
        def forward(self, x):
            q = x.tanh().expand(1, 2, 2, 3)
            mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 2, 2, x.device)
            bias = lambda score, b, h, i, j: (score - self.scale[h] * (i - j)).relu() * 2
            return flex_attention(q, q.cos(), q.sin(), bias, mask, scale=0.3) + 1
    """,
}
SCALE = 'self.register_buffer("scale", torch.rand(3))'


@pytest.fixture
def minimum(reduced, warm):
    warm.write("flawed.py", COMPILERS)

    def reduce(forward, compiler, init=SCALE, more=IMPORTS, **options):
        result = reduced(forward, init=init, more=more, compiler=f"flawed:{compiler}", **options)
        assert result["minimal"]
        return result | {"names": list(map(short_operator, result["operators"]))}

    return reduce


def test_a_bug_outside_loses_the_control_flow(minimum):
    forward = "torch.cond(x.sum() > 0, torch.sin, torch.cos, ((x * 2).relu().tanh(),)) + 1"
    result = minimum(forward, "anywhere")
    assert (result["names"], result["input_elements"]) == (["relu"], 1)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_bug_inside_a_body_loses_the_control_flow(minimum, kind):
    result = minimum(PROGRAMS[kind], "anywhere")
    assert (result["names"], result["input_elements"]) == (["relu"], 1)
    assert result["source"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["cond", "scan"])
def test_a_bug_that_needs_a_body_keeps_only_its_operator_there(minimum, kind):
    result = minimum(PROGRAMS[kind], "in_a_body", verify=kind == "cond")
    assert (result["names"], result["input_elements"]) == ([kind, "relu"], 2)
    assert f"\n        def {kind}_" in result["script"]
    assert result["verified"] or kind != "cond"


@pytest.mark.parametrize("kind", [*PROGRAMS, "checkpoint"])
def test_a_program_and_its_script_compute_what_the_case_does(tmp_path, kind):
    forward = PROGRAMS.get(
        kind, "checkpoint(lambda t: t.sin() * self.scale, x, use_reentrant=False)"
    )
    (tmp_path / "whole.py").write_text(case_text(forward, init=SCALE, more=IMPORTS))
    case = Case.from_file(tmp_path / "whole.py")
    capture = Capture(case, Failure(Signature("compute", "run", ""), ""), str(tmp_path), False)
    program = next(x for x in capture.programs() if kind in map(short_operator, x.operators))
    source = Source(program)
    source.save_data(tmp_path)
    (tmp_path / "written.py").write_text("\n".join([*source.imports, source.definitions]))
    written, (values,) = Case.from_file(tmp_path / "written.py"), flow_of(program)
    expected = case.calls()[0].on(case.model())
    torch.testing.assert_close(written.calls()[0].on(written.model()), expected)
    torch.testing.assert_close(program.outputs[0].within(values), expected)


@pytest.mark.exhaustive
def test_a_loop_keeps_what_makes_it_end(minimum):
    result = minimum(PROGRAMS["while_loop"], "in_a_body")
    assert result["names"] == ["while_loop", "lt", "add", "relu"]


@pytest.mark.exhaustive
def test_a_bug_in_the_branch_that_is_not_taken(minimum):
    assert minimum(PROGRAMS["cond"], "refuses", needs=["sqrt"])["names"] == ["sqrt"]


@pytest.mark.exhaustive
def test_a_bug_in_the_control_flow_itself_empties_its_bodies(minimum):
    assert minimum(PROGRAMS["cond"], "refuses", needs=["cond"])["names"] == ["cond"]


@pytest.mark.exhaustive
def test_a_bug_across_the_edges_of_nested_bodies(minimum):
    forward = """
        def forward(self, x):
            def step(state, row):
                new = torch.cond(row.sum() > -99, lambda: (state + row).relu(), lambda: state.cos())
                return new, new.sin()
            return scan(step, x[0].exp(), x)[1]
    """
    assert minimum(forward, "refuses", needs=["exp", "relu"])["names"] == ["exp", "relu"]


def test_a_bug_inside_vmap(minimum):
    result = minimum("torch.vmap(lambda row: (row * 2).relu().sum())(x.sin())", "anywhere")
    assert (result["names"], result["input_elements"]) == (["relu"], 1)


def test_a_weight_keeps_its_name_only_if_the_bug_needs_it(minimum):
    init = "self.body = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 2))"
    result = minimum("self.body(x)", "by_name", init=init)
    assert result["names"] == ["linear"]
    assert 'getattr(self.body, "0").weight = torch.nn.Parameter(' in result["script"]
    assert "bias" not in result["script"]


@pytest.mark.parametrize(
    ("target", "short"),
    [
        ("aten.conv2d.default", "conv2d"),
        ("reports.rotate.default", "rotate"),
        ("reports.rotate", "rotate"),
        ("relax.nn.softmax", "softmax"),
        ("torch.linalg.norm", "norm"),
    ],
)
def test_an_operator_is_shown_by_its_own_name(target, short):
    assert short_operator(target) == short
