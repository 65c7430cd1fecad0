"""Import this first, and torch says that CUDA is open. Tensors stay on the CPU."""

import os

import torch
import torch._dynamo

cuda, capturing, forks = torch.cuda, [], []
cuda.is_initialized, cuda.is_current_stream_capturing = lambda: True, lambda: bool(capturing)
cuda.current_device, cuda.empty_cache = lambda: 0, lambda: None
cuda.get_rng_state = lambda *device: torch.zeros(16, dtype=torch.uint8, device="cpu")
cuda.set_rng_state = lambda *state: None
os.register_at_fork(before=lambda: forks.append(True))
