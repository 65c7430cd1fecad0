"""The finally block of a generator left early never runs, so its reader stays marked busy.
Reported as pytorch/pytorch#157149.
"""

import sys

import torch


class Reader:
    def __init__(self):
        self.open_streams = 0

    def chunks(self, signal):
        self.open_streams += 1
        try:
            for chunk in signal.split(2):  # noqa: UP028
                yield chunk
        finally:
            self.open_streams -= 1


def first_energy(reader, signal):
    return next(reader.chunks(signal)).square().sum()


def run(compile):
    reader = Reader()
    fast = compile(first_energy)
    energies = [fast(reader, torch.arange(6.0) + step) for step in range(3)]
    return energies, reader.open_streams


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
