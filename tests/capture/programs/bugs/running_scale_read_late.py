"""Backward recomputes from a buffer that forward has since updated, so gradients are wrong.
Reported as pytorch/pytorch#197039.
"""

import sys

import torch


class RunningScale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.ones(4))

    def forward(self, x):
        out = x * (self.level + 1)
        with torch.no_grad():
            self.level.mul_(0.5).add_(x.abs().mean(0))
        return out


def run(compile):
    torch.manual_seed(0)
    x = torch.randn(5, 4, requires_grad=True)
    compile(RunningScale())(x).square().sum().backward()
    return x.grad


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
