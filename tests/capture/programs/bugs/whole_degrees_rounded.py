"""np.fix rounds instead of truncating, so angles split into wrong degrees and minutes.
Reported as pytorch/pytorch#198052.
"""

import sys

import numpy as np
import torch


def degrees_and_minutes(angles):
    degrees = np.fix(angles)
    return degrees, (angles - degrees) * 60


def run(compile):
    return compile(degrees_and_minutes)(np.array([48.85, 2.35, -33.87, 151.2]))


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
