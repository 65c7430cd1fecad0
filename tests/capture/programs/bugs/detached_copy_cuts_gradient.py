"""Returning slices of a tensor along with its detach() leaves the layer without a gradient.
Reported as pytorch/pytorch#194760.
"""

import sys

import torch


def run(compile):
    torch.manual_seed(0)
    encoder = torch.nn.Linear(3, 6)
    gain = torch.nn.Parameter(torch.ones(3))

    def encode(x):
        hidden = encoder(x).tanh()
        return hidden[:, :3], hidden[:, 3:], hidden.detach()

    mean, spread, _logged = compile(encode)(torch.randn(4, 3))
    (gain * mean + spread.exp()).sum().backward()
    return gain.grad, encoder.weight.grad


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
