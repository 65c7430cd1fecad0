"""pytorch/pytorch#197896. An object made in forward appends to a list in its method's closure. The
list should gain two widths; torch 2.13.0 leaves it empty. The output is right."""

import torch


def make_recorder(widths):
    class Recorder:
        def note(self, value):
            widths.append(value.shape[-1])
            return value

    return Recorder


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.widen, self.narrow = torch.nn.Linear(4, 8), torch.nn.Linear(8, 2)
        self.widths = []
        self.recorder_class = make_recorder(self.widths)

    def forward(self, x):
        recorder = self.recorder_class()
        hidden = recorder.note(self.widen(x).relu())
        return recorder.note(self.narrow(hidden)).softmax(-1)


def get_inputs():
    return [torch.randn(3, 4)]
