"""A quantized tensor that wraps its codes and its scale, and a backend that doubles the scale."""

import torch

aten = torch.ops.aten


class Scaled(torch.Tensor):
    @staticmethod
    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __repr__(self):
        return "Scaled"

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Scaled(**parts)

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        if func is aten.mul_.Tensor:
            args[0].scale.mul_(args[1])
            return args[0]
        if func in (aten.detach.default, aten.clone.default):
            return Scaled(func(args[0].codes), func(args[0].scale))
        raise NotImplementedError(func)


def quantized(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return Scaled((x / scale).round().to(torch.int8), scale)


def doubled_scale(graph, inputs):
    def run(*xs):
        outputs = graph(*xs)
        for x in (*xs, *outputs):
            if isinstance(x, Scaled):
                x.scale.mul_(2)
        return outputs

    return run
