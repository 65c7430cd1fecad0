"""pytorch/pytorch#91468. A hook that clips a gradient is added after a graph break, to a value from
before it. The input's gradient should be the clipped one; torch 2.13.0 gives the hook None."""

import torch


def clipped(gradient):
    return None if gradient is None else gradient.clamp(-0.1, 0.1)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.critic = torch.nn.Linear(3, 4)

    def forward(self, x):
        hidden = self.critic(x).tanh()
        score = (hidden * 5).square().sum()
        if score.item() > 0:
            hidden.register_hook(clipped)
        return score / len(x)


def get_inputs():
    return [torch.randn(2, 3, requires_grad=True)]
