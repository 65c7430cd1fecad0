"""ViT-Base classifies an image: a patch embedding and twelve attention blocks."""

import torch
from transformers import AutoModelForImageClassification


def get_model():
    return AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")


def get_inputs():
    # Smooth patches with some grain, in the range of a normalised photograph.
    patches = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), size=224, mode="bilinear")
    return {"pixel_values": 2 * patches - 1 + 0.05 * torch.randn_like(patches)}
