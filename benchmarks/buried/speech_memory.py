"""A speech decoder attends to an encoder's memory stored as (frame, batch, width). torch 2.13.0
takes the permute for a plain transpose, and raises while it rewrites the attention."""

import torch
from torch import nn

WIDTH = 16


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Conv1d(10, WIDTH, 3, stride=2, padding=1)
        self.back = nn.Conv1d(WIDTH, 2 * WIDTH, 3, padding=1)
        self.memory_norm, self.state_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.embed = nn.Embedding(40, WIDTH)
        self.update, self.candidate = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.drop = nn.Dropout(0.1)
        self.merge, self.head = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, 40)

    def forward(self, spectrum, tokens):
        frames = nn.functional.gelu(self.front(spectrum.clamp(min=1e-3).log()))
        frames = frames + nn.functional.glu(self.back(frames), dim=1)
        memory = self.memory_norm(frames.permute(2, 0, 1).contiguous())

        words = self.embed(tokens) * WIDTH**0.5
        gate = self.update(words).sigmoid()
        state = self.state_norm(gate * words + (1 - gate) * self.candidate(words).tanh())

        weights = torch.bmm(self.query(state), self.key(memory).permute(1, 2, 0)).softmax(dim=-1)
        context = torch.bmm(self.drop(weights), self.value(memory).transpose(0, 1))
        state = self.merge(torch.cat([state, context], dim=-1)).tanh()
        return self.head(state).log_softmax(dim=-1)


def get_inputs():
    generator = torch.Generator().manual_seed(0)
    spectrum = torch.rand(2, 10, 14, generator=generator)
    return [spectrum, torch.randint(40, (2, 5), generator=generator)]
