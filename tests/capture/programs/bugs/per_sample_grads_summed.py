"""Per-sample gradients through index_select come out multiplied by the batch size.
Reported as pytorch/pytorch#188084.
"""

import sys

import torch

PICKED = torch.tensor([1, 3])
WEIGHTS = torch.tensor([0.5, 2.0])


def score(sample):
    features = torch.stack([sample[..., i] for i in range(5)], dim=-1)
    return (features.index_select(-1, PICKED) * WEIGHTS).sum(-1)


def run(compile):
    torch.manual_seed(0)
    saliency = compile(torch.func.vmap(torch.func.grad_and_value(score)), dynamic=True)
    return saliency(torch.randn(3, 5))


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
