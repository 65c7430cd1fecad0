"""ldexp of half mantissas and float exponents stays half, so large values become inf.
Reported as pytorch/pytorch#197091.
"""

import sys

import torch


def decode(mantissas, exponents):
    return torch.ldexp(mantissas, exponents[:, None])


def run(compile):
    mantissas = torch.linspace(0.5, 1, 12).view(3, 4).half()
    return compile(decode)(mantissas, torch.tensor([2.0, 10.0, 18.0]))


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
