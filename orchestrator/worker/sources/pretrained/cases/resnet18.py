"""ResNet-18 classifies an image: convolutions, batch norms and pooling."""

import torch
from transformers import AutoModelForImageClassification

NAME = "microsoft/resnet-18"
REVISION = "65a5785d9156231087c481e0c7dd33a5ff6f7e3e"


def get_model():
    return AutoModelForImageClassification.from_pretrained(NAME, revision=REVISION)


def get_inputs():
    # Smooth patches with some grain, in the range of a normalised photograph.
    patches = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), size=128, mode="bilinear")
    return {"pixel_values": 2 * patches - 1 + 0.05 * torch.randn_like(patches)}
