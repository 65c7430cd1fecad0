"""Every call in here is right, and none is easy to save."""

import contextlib
import copy
import dataclasses
import functools
import os
import random
import sys
import threading

import library
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(5)
random.seed(5)
quick = functools.partial(torch.compile, backend="eager")
calls = 0


@dataclasses.dataclass
class Pair:
    low: torch.Tensor
    high: torch.Tensor


class Model(nn.Module):
    gain = 1

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.lock, self.unused = threading.Lock(), (x for x in ())

    def forward(self, x):
        y = F.dropout(self.layers(x), 0.2, self.training) * self.gain
        return Pair(y.relu(), y.exp())


@torch.library.custom_op("sound::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@twice.register_fake
def _(x):
    return torch.empty_like(x)


@quick
def counting(x):
    global calls
    calls += 1
    print("called", calls)
    x[0] += 1
    return twice(x) + calls, x[1:]


class Shift(nn.Module):
    def forward(self, x):
        return x + 1


def scaled(factor):
    return lambda x: x * factor


Model.gain = 3
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
compiled = quick(model)
for _ in range(200):
    compiled(torch.randn(8, 4)).low.mean().backward()
    optimizer.step()
    optimizer.zero_grad()
print(compiled.eval()(torch.ones(2, 4)).high.tolist())

layer = Shift()
print(copy.deepcopy(quick(nn.Tanh()))(torch.ones(1)))
layer.compile(backend="eager")
print(layer(torch.randn(4, 3).T).tolist(), counting(torch.ones(3)))

first, second = scaled(torch.randn(3)), scaled(5)
print(quick(lambda x: first(x) + second(x))(torch.ones(3)))

library.SETTINGS["gain"], library.helper = 7, scaled(2)
library.OFFSET.normal_()
print(quick(library.shifted)(torch.ones(4)))

is_late = False
switching = quick(lambda x: x - 1 if is_late else x + 1)
for step in range(20):
    is_late = step == 19
    switching(torch.ones(1))
print([x.tolist() for x in model.state_dict().values()])
print(sorted(os.listdir("/proc/self/fd")), model.register_forward_hook(print).id)
with contextlib.suppress(ChildProcessError):
    print("a child:", os.wait())
WHOSE = __import__("orchestrator").WHOSE
print(torch.rand(2), random.random(), getattr(sys, "customized", False), WHOSE)
