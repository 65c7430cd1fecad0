"""pytorch/pytorch#197859. An entry of a module's __dict__ hides its submodule, and no guard sees
it. The second call should end in tanh; torch 2.13.0 still applies the ReLU."""

import torch


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.activation = torch.nn.ReLU()

    def forward(self, features):
        return self.activation(features - features.mean(-1, keepdim=True))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.LayerNorm(6))

    def forward(self, x, head):
        return head(self.encoder(x)) * 0.5


def get_calls():
    head = Head()
    yield [torch.randn(2, 4), head]
    vars(head)["activation"] = torch.nn.Tanh()
    yield [torch.randn(2, 4), head]
