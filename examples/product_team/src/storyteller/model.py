import torch
from torch import nn

VOCABULARY, CONTEXT = 16, 8


class Storyteller(nn.Module):
    """One attention layer. Its KV cache lives in buffers, so each call sees the earlier ones."""

    def __init__(self, width):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.head = nn.Linear(width, VOCABULARY, bias=False)
        self.register_buffer("keys", torch.zeros(CONTEXT, width), persistent=False)
        self.register_buffer("values", torch.zeros(CONTEXT, width), persistent=False)

    @classmethod
    def from_pretrained(cls, path):
        weights = torch.load(path, weights_only=True)
        model = cls(width=weights["embed.weight"].shape[1])
        model.load_state_dict(weights)
        return model

    def forward(self, *, input_ids, cache_position):
        hidden = self.embed(input_ids)
        query, key, value = self.qkv(hidden).chunk(3, dim=-1)
        self.keys[cache_position] = key
        self.values[cache_position] = value
        future = torch.arange(CONTEXT, device=hidden.device) > cache_position[:, None]
        scores = (query @ self.keys.T).masked_fill(future, float("-inf"))
        return {"logits": self.head(hidden + scores.softmax(-1) @ self.values)}
