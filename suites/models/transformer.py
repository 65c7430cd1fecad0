"""One transformer block over token ids, with a language-model head."""

import torch
from torch import nn

VOCABULARY, LENGTH, WIDTH, HEADS = 100, 12, 32, 4


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.position = nn.Parameter(0.1 * torch.randn(LENGTH, WIDTH))
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed_norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens) + self.position
        parts = self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        query, key, value = (part.view(-1, LENGTH, HEADS, 8).transpose(1, 2) for part in parts)
        weights = (query @ key.transpose(2, 3) / 8**0.5).softmax(dim=-1)
        x = x + self.merge((weights @ value).transpose(1, 2).flatten(2))
        x = x + self.down(nn.functional.gelu(self.up(self.feed_norm(x))))
        return self.head(x)


def get_inputs() -> list[torch.Tensor]:
    return [torch.randint(VOCABULARY, (2, LENGTH))]
