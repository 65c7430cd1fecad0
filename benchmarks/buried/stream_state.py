"""A streaming cell keeps its last state, and then decays the state in place. torch 2.13.0 returns
the right output, but keeps the state as it is after the decay."""

import torch
from torch import nn

WIDTH = 16


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.recur, self.up = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.down, self.head = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, 5)

    def forward(self, frame, previous, state):
        previous[0:, :] = state[0:, :]
        state.mul_(0.9)
        new, old = self.project(self.norm(frame)).chunk(3, dim=1), self.recur(state).chunk(3, dim=1)
        reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        x = (1 - update) * (new[2] + reset * old[2]).tanh() + update * state
        x = x + self.down(nn.functional.gelu(self.up(x)))
        return self.head(x * x.square().mean(dim=1, keepdim=True).add(1e-6).rsqrt())


def get_inputs():
    generator = torch.Generator().manual_seed(0)
    frame, state = (torch.randn(2, WIDTH, generator=generator) for _ in range(2))
    return [frame, torch.zeros(2, WIDTH), state]
