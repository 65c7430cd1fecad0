"""A detector looks at its 4 x 4 feature map at scales 1.2 and 2. Eager leaves a map alone whose
size the scale does not change, and torch 2.13.0 resamples it."""

import torch
from torch import nn


def stage(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Sequential(stage(3, 8), stage(8, 8)), stage(8, 16)
        self.squeeze, self.excite = nn.Linear(16, 4), nn.Linear(4, 16)
        self.lateral, self.boxes = nn.Conv2d(16, 8, 1), nn.Conv2d(8, 4, 3, padding=1)
        self.scores = nn.Conv2d(16, 3, 1)

    def forward(self, image):
        fine = self.fine((image - 0.45) / 0.225)
        coarse = self.coarse(fine)
        emphasis = self.excite(self.squeeze(coarse.mean(dim=(2, 3))).relu()).sigmoid()
        coarse = coarse * emphasis[:, :, None, None]
        zoomed = nn.functional.interpolate(coarse, scale_factor=1.2)
        merged = fine + nn.functional.interpolate(self.lateral(coarse), scale_factor=2.0)
        boxes, scores = self.boxes(merged).exp(), self.scores(coarse + zoomed).sigmoid()
        return torch.cat([boxes.flatten(1), scores.flatten(1)], dim=1)


def get_inputs():
    return [torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))]
