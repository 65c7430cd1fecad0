"""The gradient of a sparse embedding that feeds a linear layer has wrong values."""

import sys

import torch


def run(compile):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Embedding(9, 4, sparse=True), torch.nn.Linear(4, 2))
    compile(net)(torch.tensor([1, 2])).sum().backward()
    return net[0].weight.grad.to_dense()


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
