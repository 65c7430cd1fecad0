import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        return torch.tanh(x + torch.relu(self.linear(x)))


def get_inputs():
    return [torch.randn(4, 8)]
