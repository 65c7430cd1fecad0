"""A generator made in a compiled function loses its return value, so yield from gives None.
Reported as pytorch/pytorch#198190.
"""

import sys

import torch


def halves(signal):
    def pieces():
        yield signal[:4].tanh()
        yield signal[4:].tanh()
        return signal.shape[0]

    return pieces()


def run(compile):
    split = compile(halves)
    lengths = []

    def stream():
        for start in (0.0, 1.0):
            lengths.append((yield from split(torch.linspace(start, 2.0, 8))))

    return len(list(stream())), lengths


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        want = run(lambda f, **_: f)
        assert got == want, f"{got} != {want}"
