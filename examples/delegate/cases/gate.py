import torch


class Model(torch.nn.Module):
    def forward(self, x, gate):
        return torch.relu(x * gate) + x


def get_inputs():
    return [torch.randn(4, 8), torch.randn(4, 8)]
