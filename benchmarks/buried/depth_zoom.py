"""A depth network looks at its 8 x 8 features again at a scale of 1.1, which leaves their size as
it is. Eager copies them, and torch 2.13.0 blends neighbours."""

import torch
from torch import nn


def block(inputs, outputs, stride=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
    return nn.Sequential(convolution, nn.GroupNorm(2, outputs), nn.ELU())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(block(3, 8, 2), block(8, 8))
        self.near, self.far, self.fuse = block(8, 8), block(8, 8), block(16, 8)
        self.head = nn.Conv2d(8, 1, 1)

    def forward(self, image):
        features = self.encode(image * 2 - 1)
        zoomed = nn.functional.interpolate(features, scale_factor=1.1, mode="bilinear")
        both = torch.cat([self.near(features), self.far(zoomed)], dim=1)
        disparity = self.head(self.fuse(both) + features).sigmoid()
        return 1 / (0.01 + 10 * disparity)


def get_inputs():
    return [torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))]
