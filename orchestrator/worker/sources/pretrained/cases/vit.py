"""ViT-Base classifies an image: a patch embedding and twelve attention blocks."""

import torch
from transformers import AutoModelForImageClassification

NAME = "google/vit-base-patch16-224"
REVISION = "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"


def get_model():
    return AutoModelForImageClassification.from_pretrained(NAME, revision=REVISION)


def get_inputs():
    # Smooth patches with some grain, in the range of a normalised photograph.
    patches = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), size=224, mode="bilinear")
    return {"pixel_values": 2 * patches - 1 + 0.05 * torch.randn_like(patches)}
