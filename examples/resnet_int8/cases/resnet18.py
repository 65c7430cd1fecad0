"""Pretrained ResNet-18 on crops of the photographs that come with scikit-image."""

import skimage.data
import torch
from transformers import AutoModelForImageClassification

NAME, REVISION = "microsoft/resnet-18", "65a5785d9156231087c481e0c7dd33a5ff6f7e3e"
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
SIZE = 224


def crops(*photographs):
    """Four overlapping squares of each."""
    for photograph in photographs:
        image = torch.from_numpy(photograph.copy()).permute(2, 0, 1)[None] / 255
        side = int(0.9 * min(image.shape[2:]))
        for rows in (slice(side), slice(-side, None)):
            for columns in (slice(side), slice(-side, None)):
                crop = image[..., rows, columns]
                crop = torch.nn.functional.interpolate(crop, SIZE, mode="bilinear", antialias=True)
                yield {"pixel_values": ((crop - MEAN) / DEVIATION).contiguous()}


def get_model():
    return AutoModelForImageClassification.from_pretrained(NAME, revision=REVISION)


def get_inputs():
    return next(crops(skimage.data.chelsea()))


def get_calibration():
    data = skimage.data
    return crops(data.astronaut(), data.immunohistochemistry(), data.retina())


def get_evaluation():
    data = skimage.data
    return crops(data.chelsea(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0])
