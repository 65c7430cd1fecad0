from pathlib import Path

import torch
from storyteller import Storyteller

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"


def get_model(size):
    return Storyteller.from_pretrained(CHECKPOINTS / f"{size}.pt")


def get_inputs():
    return {"input_ids": torch.randint(16, (8,)), "cache_position": torch.arange(8)}
