"""pytorch/pytorch#185382. An Adam-like step reads its counter with item(). The first weight should
go 0.9, 0.8, 0.7, 0.6, 0.5; torch 2.13.0 gives 0.9, 0.8, 0.6644, 0.5004, 0.3137. Needs torch's graph
caches on, as they are by default."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4), requires_grad=False)
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("square", torch.zeros(4))

    def forward(self, gradient):
        self.count += 1
        self.mean.lerp_(gradient, 0.2)
        self.square.mul_(0.95).addcmul_(gradient, gradient, value=0.05)
        n = self.count.item()
        spread = self.square.sqrt() / (1 - 0.95**n) ** 0.5 + 1e-6
        self.weight.addcdiv_(self.mean, spread, value=-0.1 / (1 - 0.8**n))
        return self.weight.clone()


def get_calls():
    for _ in range(5):
        yield [torch.tensor([1.0, -2.0, 0.5, 3.0])]
