"""Function compilers whose costs are given as options, or by the file `costs.json`."""

import json
import os
import time
from pathlib import Path

import torch


def compile_model(program, **options):
    changed = Path("costs.json")
    costs = json.loads(changed.read_text()) if changed.exists() else {}
    return _compiled(program, **options | costs)


def steady(program, **options):
    return _compiled(program, **options)


def with_parts(program, disable=()):
    return _compiled(program, slow="tanh", delay=0 if "unfuse" in disable else 0.05)


with_parts.parts = ["fold", "unfuse"]


def closure(program):
    module = program.module()
    return lambda *inputs: module(*inputs)


def _compiled(program, compiling=0, slow="", **costs):
    time.sleep(compiling)
    sites = sum(slow in str(node.target).split(".") for node in program.graph.nodes)
    return Costly(program.module(), sites, **costs)


class Costly(torch.nn.Module):
    """Takes `seconds` in each call, and `delay` more for each use of the slow operator."""

    def __init__(self, module, sites, seconds=0, delay=0, padding=0, scratch=0, calls=None):
        super().__init__()
        self.module, self.scratch, self.calls = module, scratch, calls
        self.seconds = seconds + sites * delay + float(os.environ.get("SLOWER_BY", 0))
        self.register_buffer("padding", torch.zeros(padding, dtype=torch.uint8))

    def forward(self, *inputs):
        if self.calls is not None:
            if not self.calls:
                raise RuntimeError("out of handles")
            self.calls -= 1
        time.sleep(self.seconds)
        torch.empty(self.scratch, dtype=torch.uint8)
        return self.module(*inputs)
