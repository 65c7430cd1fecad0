"""A bug among floats of 8 or 4 bits is reduced, and its script passes once it is mended."""

import pytest

COMPILER = """
import torch

IS_WRONG = True

def compiler(program):
    module = program.module()
    for node in module.graph.nodes if IS_WRONG else ():
        if node.op == "call_function" and "{operator}" in str(node.target):
            node.target = wrong(node.target)
    module.recompile()
    return module

def wrong(operator):
    def doubled(*arguments, **more):
        result = operator(*arguments, **more)
        return (result.float() * 2 + 1).to(result.dtype) if {when} else result
    return doubled
"""
E4 = "torch.float8_e4m3fn"
TO_FLOAT8 = "result.element_size() == 1"
OF_FLOAT8 = "arguments[0].element_size() == 1"
WEIGHT = f"self.w = nn.Buffer(torch.randn(16, 32).to({E4})); self.s = nn.Buffer(torch.tensor(0.5))"
PRODUCT = f"torch._scaled_mm(x.sin().to({E4}), self.w.t(), self.s, self.s, out_dtype=torch.half)"
PACKED = "torch.randint(255, (4, 8), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)"
BUGS = {
    "output": ("aten.to", TO_FLOAT8, [f"(x.sin() * 3).to({E4})"]),
    "input": ("aten.to", OF_FLOAT8, ["x.float().sin() * 3", f"[torch.randn(9, 33).to({E4})]"]),
    "product": ("scaled_mm", "True", [f"{PRODUCT}.tanh()", "[torch.randn(16, 32)]", WEIGHT]),
    "packed": ("aten.view", OF_FLOAT8, ["x.view(torch.uint8).float().sin()", f"[{PACKED}]"]),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", BUGS)
def test_it_ends_at_one_operator(warm, scripts, name):
    operator, when, case = BUGS[name]
    warm.write("tamper.py", COMPILER.format(operator=operator, when=when))
    warm.case("a", *case)
    warm.pipeline(backends='[backends.b]\ncompiler = "tamper:compiler"')
    run = warm.run()
    result = run["s/a@b"]
    assert result["kind"] == "compute" and "broke" not in str(result["notes"])
    assert (result["reduction"]["ops_after"], result["reduction"]["minimal"]) == (1, True)
    scripts.fails_until_mended(run, "s/a@b", "Tensor-likes", "tamper.py", "\nIS_WRONG = False\n")
