from pathlib import Path

import torch
from storyteller import Storyteller

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"
PROMPT, STEPS = 4, 3


def get_model(size, dtype):
    return Storyteller.from_pretrained(CHECKPOINTS / f"{size}.pt").to(getattr(torch, dtype))


def get_calls():
    """A prefill, then greedy decoding."""
    output = yield {
        "input_ids": torch.randint(16, (PROMPT,)),
        "cache_position": torch.arange(PROMPT),
    }
    for position in range(PROMPT, PROMPT + STEPS):
        token = output["logits"][-1:].argmax(-1)
        output = yield {"input_ids": token, "cache_position": torch.tensor([position])}
