"""Whatever the graph and the planted bug, the result still fails and is minimal."""

import random
import runpy

import pytest
import torch

UNARY = ["sin", "cos", "tanh", "relu", "neg", "sigmoid", "abs"]
BINARY = ["add", "sub", "mul", "maximum"]


def random_graph(chance):
    lines, operators = ["v0 = x"], []
    for index in range(1, chance.randint(8, 30)):
        operators.append(name := chance.choice(UNARY + BINARY))
        operands = [f"v{index - 1}", f"v{chance.randrange(index)}"][: 1 + (name in BINARY)]
        lines.append(f"v{index} = torch.{name}({', '.join(operands)})")
    return "\n    ".join(["def forward(self, x):", *lines, f"return v{index}"]), operators


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(8))
def test_the_result_fails_and_is_minimal(reduced, warm, monkeypatch, seed):
    chance = random.Random(seed)
    forward, operators = random_graph(chance)
    needs = chance.sample(sorted(set(operators)), chance.randint(1, 3))
    width, bug = chance.randint(1, 6), chance.choice(["run", "dtype"])
    when = f"x.shape[1] >= {width}"
    result = reduced(forward, "[torch.randn(3, 8)]", bug=bug, needs=needs, when=when)

    assert sorted(operator.split(".")[1] for operator in result["operators"]) == sorted(needs)
    assert result["minimal"]
    monkeypatch.syspath_prepend(warm.root)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    script = runpy.run_path(str(warm.write("repro.py", result["script"])))
    assert max(x.numel() for x in script["get_inputs"]()) == width
    with torch.enable_grad(), pytest.raises(RuntimeError if bug == "run" else AssertionError):
        script["main"]()
