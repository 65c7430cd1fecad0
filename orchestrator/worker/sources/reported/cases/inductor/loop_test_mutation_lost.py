"""pytorch/pytorch#195327. The test of a while_loop counts in a buffer that forward has already
changed. The count should end as 14; torch 2.13.0 leaves 10."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("work", torch.zeros(()))

    def forward(self, area):
        def goes_on(step, root):
            self.work.add_(1)
            return step < 3

        def refine(step, root):
            return step + 1, (root + area / root) / 2

        self.work.add_(10)
        _, root = torch.while_loop(goes_on, refine, (torch.tensor(0), area.clamp(min=1)))
        return root.mean()


def get_inputs():
    return [torch.rand(5) + 2]
