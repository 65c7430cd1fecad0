"""pytorch/pytorch#153679. One scan feeds another. The outputs are right, but with seed 0 the
gradient of the sum by first.keep is [0.0097, -0.1094, -0.1244] on torch 2.13.0, and should be
[0.0130, 0.2456, 0.4013]. Inductor lowers a scan only with fullgraph, or with the setting below."""

import torch
import torch._dynamo
from torch._higher_order_ops.scan import scan

torch._dynamo.config.capture_scalar_outputs = True


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.keep = torch.nn.Parameter(torch.rand(3))
        self.gain = torch.nn.Parameter(torch.rand(3))
        self.shift = torch.nn.Parameter(torch.rand(3))

    def forward(self, steps):
        def advance(state, step):
            state = state * self.keep + self.gain * torch.sin(step + self.shift)
            return state, state.clone()

        return scan(advance, torch.zeros_like(steps[0]), steps)[1]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Layer(), Layer()

    def forward(self, steps):
        return self.second(self.first(steps))


def get_inputs():
    return [torch.randn(4, 2, 3, requires_grad=True)]
