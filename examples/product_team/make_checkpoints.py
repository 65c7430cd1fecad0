"""Stands in for training: writes seeded, random weights."""

from pathlib import Path

import torch
from storyteller import Storyteller

for size, width in {"small": 8, "base": 16}.items():
    torch.manual_seed(0)
    torch.save(Storyteller(width).state_dict(), Path(__file__).parent / f"checkpoints/{size}.pt")
