"""A head left out of the loss gets zero gradients instead of None, so AdamW decays it.
Reported as pytorch/pytorch#131794.
"""

import sys

import torch


class TwoHeads(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.policy = torch.nn.Linear(4, 2)
        self.value = torch.nn.Linear(4, 1)

    def forward(self, x):
        return self.policy(x), self.value(x)


def run(compile):
    torch.manual_seed(0)
    net = TwoHeads()
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.1, weight_decay=0.1)
    fast = compile(net)
    for _ in range(4):
        optimizer.zero_grad()
        logits, _value = fast(torch.randn(5, 4))
        logits.square().mean().backward()
        optimizer.step()
    return net.value.weight.detach()


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
