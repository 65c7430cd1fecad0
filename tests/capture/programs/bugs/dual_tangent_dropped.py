"""A compiled term loses its forward-mode tangent, so a directional derivative is wrong.
Reported as pytorch/pytorch#187284.
"""

import sys

import torch
from torch.autograd import forward_ad


def potential(position):
    return position.cos().sum()


def run(compile):
    energy = compile(potential)
    position, velocity = torch.linspace(0.2, 1.4, 4), torch.tensor([1.0, -0.5, 2.0, 0.25])
    with forward_ad.dual_level():
        moving = forward_ad.make_dual(position, velocity)
        total = energy(moving) + 0.5 * moving.square().sum()
        return forward_ad.unpack_dual(total).tangent


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
