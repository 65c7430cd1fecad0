import torch

OFFSET = torch.zeros(4)
SETTINGS = {"gain": 1}


def helper(x):
    return x


def shifted(x):
    return helper(x) * SETTINGS["gain"] + OFFSET
