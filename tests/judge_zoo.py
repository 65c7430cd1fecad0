"""Models of many scales and kinds, and function compilers that are right or wrong on them."""

import copy
import re
from dataclasses import dataclass

import torch
from support import case_text
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


@dataclass
class Subject:
    forward: str
    inputs: str
    init: str = ""
    tags: str = ""  # which wrong compilers have something to get wrong

    def text(self):
        return case_text(self.forward, self.inputs, self.init, "F = nn.functional")


def mlp(dtype):
    layers = "nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 32)"
    init = f"self.net = nn.Sequential({layers}).{dtype}()"
    return Subject("self.net(x)", f"[torch.randn(16, 64).{dtype}()]", init, dtype)


ATTENTION = """
def forward(self, x):
    q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
    hidden = torch.ones(12, 12, dtype=torch.bool).triu(1)
    scores = (q @ k.mT / 32**0.5).masked_fill(hidden, float("-inf"))
    return x + scores.softmax(-1) @ v
"""
ATTENTION_LAYERS = "self.norm, self.qkv = nn.LayerNorm(32), nn.Linear(32, 96)"
ROUTER = """
def forward(self, x):
    weights, experts = self.gate(x).softmax(-1).topk(2)
    return experts, weights
"""
CNN = "nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 3)"
MODELS = {
    **{f"mlp_{x}": mlp(x) for x in ("double", "float", "half", "bfloat16")},
    "vocabulary": Subject("x.softmax(-1)", "[torch.randn(2, 50_000)]", tags="float"),
    "vocabulary_half": Subject("x.softmax(-1)", "[torch.randn(2, 50_000).half()]"),
    "classes_bfloat16": Subject("x.softmax(-1)", "[torch.randn(4, 1000).bfloat16()]"),
    "nano": Subject(
        "self.a(x) * 1e-9", "[torch.randn(8, 16)]", "self.a = nn.Linear(16, 8)", "float"
    ),
    "giga": Subject(
        "self.a(x * 1e9)", "[torch.randn(8, 16)]", "self.a = nn.Linear(16, 8)", "float"
    ),
    "tiny_sine": Subject("x.sin()", "[torch.randn(64) * 1e-9]", tags="float"),
    "mixed": Subject(
        "(x @ x.t()) * self.scale",
        "[torch.randn(19, 7)]",
        'self.register_buffer("scale", torch.logspace(-9, 9, 19))',
        "mixed float",
    ),
    "mixed_exp": Subject("(x * 8).exp()", "[torch.randn(5, 41)]", tags="mixed float"),
    "mixed_bfloat16": Subject(
        "x * x.abs() * 3",
        "[(torch.randn(60) * torch.logspace(-4, 4, 60)).bfloat16()]",
        tags="mixed",
    ),
    "attention": Subject(ATTENTION, "[torch.randn(2, 12, 32)]", ATTENTION_LAYERS, "float"),
    "attention_half": Subject(
        ATTENTION, "[torch.randn(2, 12, 32).half()]", f"{ATTENTION_LAYERS}\nself.half()"
    ),
    "cnn": Subject(
        "self.net(x)", "[torch.randn(2, 3, 16, 16)]", f"self.net = nn.Sequential({CNN})"
    ),
    "log_probabilities": Subject("(x * 9).log_softmax(-1)", "[torch.randn(30, 10)]", tags="float"),
    "spectrum": Subject("torch.fft.rfft(x)", "[torch.randn(3, 64) + 5]"),
    "fixed_input": Subject("F.layer_norm(x, [6])", "[torch.tensor([[3.0, 1, 4, 1, 5, 9]])]"),
    "integers": Subject("(x * 7 + 3) % 101 + x.cumsum(1)", "[torch.randint(99, (6, 9))]"),
    "large_integers": Subject("x * 3 + 1", "[torch.randint(2**60, (20,))]"),
    "rounded_product": Subject(
        "(self.a(x) * 300).round()", "[torch.randn(200, 96)]", "self.a = nn.Linear(96, 200)"
    ),
    "centred_sum": Subject("(x - x.mean()).sum(), x.sum(0)", "[torch.randn(300, 70)]", tags="last"),
    "variance": Subject("x.square().mean(-1) - x.mean(-1).square()", "[30 + torch.randn(32, 200)]"),
    "residual": Subject("(x + 1000) - 1000", "[torch.randn(8, 33)]"),
    "relu_topk": Subject("tuple(x.relu().topk(6))[::-1]", "[torch.randn(20, 8)]", tags="picks"),
    "tied_argsort": Subject("x.argsort(-1)", "[torch.randint(4, (5, 40))]", tags="picks"),
    "tied_argmax": Subject("x.round().argmax(-1)", "[torch.randn(50, 9)]", tags="picks"),
    "router": Subject(
        ROUTER,
        "[torch.randn(256, 16).bfloat16()]",
        "self.gate = nn.Linear(16, 8).bfloat16()",
        "picks",
    ),
    "squared_loss": Subject(
        "F.mse_loss(self.a(x), x.detach())",
        "[torch.randn(64, 128).requires_grad_()]",
        "self.a = nn.Linear(128, 128)",
        "gradients",
    ),
    "wide_gradients": Subject(
        "self.a(x)",
        "[torch.randn(4, 768).requires_grad_()]",
        "self.a = nn.Linear(768, 768)",
        "gradients batch",
    ),
    "bfloat16_gradients": Subject(
        "self.a(x).tanh()",
        "[torch.randn(8, 48).bfloat16().requires_grad_()]",
        "self.a = nn.Linear(48, 24).bfloat16()",
        "gradients batch",
    ),
}


# Right compilers


def under(mode):
    def compiler(program):
        module = program.module()

        def run(*inputs):
            with mode():
                return module(*inputs)

        return run

    compiler.promises = ["gradients"]
    return compiler


class Rewriting(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        rewrite = getattr(self, func.overloadpacket.__name__.strip("_"), None)
        result = rewrite(*args, **(kwargs or {})) if rewrite else None
        return func(*args, **(kwargs or {})) if result is None else result


class Reordered(Rewriting):
    """Adds up one term after another, and splits each product in two."""

    def sum(self, x, dim=None, keepdim=False, **_):
        if x.dtype == torch.float32 and not keepdim and len(dim or [0]) == 1:
            terms = x.movedim(dim[0], 0) if dim else x.flatten()
            return torch.as_tensor(terms.detach().numpy()[::-1].cumsum(0, "float32")[-1].copy())
        return None

    def mean(self, x, dim=None, keepdim=False):
        total = self.sum(x, dim, keepdim)
        return None if total is None else total / (x.numel() // total.numel())

    def mm(self, a, b):
        half = a.shape[-1] // 2
        return a[..., half:] @ b[..., half:, :] + a[..., :half] @ b[..., :half, :]

    bmm = mm

    def addmm(self, bias, a, b):
        return self.mm(a, b) + bias


class Decomposed(Rewriting):
    """Textbook formulas, each step rounded to the tensor's own dtype."""

    def softmax(self, x, dim, _):
        e = (x - x.amax(dim, keepdim=True)).exp()
        return e / e.sum(dim, keepdim=True) if x.dtype != torch.half else None

    def log_softmax(self, x, dim, _):
        return x - x.logsumexp(dim, keepdim=True)

    def gelu(self, x):
        return x * 0.5 * (1 + (x * 0.5**0.5).erf())

    def tanh(self, x):
        return 2 * (2 * x).sigmoid() - 1

    def exp(self, x):
        return (x * 1.4426950408889634).exp2()

    def div(self, x, y):
        return x * (1 / y)


class LastOfEquals(Rewriting):
    def sort(self, x, dim=-1, descending=False, stable=False):
        values, indices = x.flip(dim).sort(dim=dim, descending=descending, stable=True)
        return values, x.shape[dim] - 1 - indices

    def topk(self, x, k, dim=-1):
        return tuple(y[..., :k].contiguous() for y in self.sort(x, dim, descending=True))

    def argmax(self, x, dim):
        return x.shape[dim] - 1 - x.flip(dim).argmax(dim)


def computing_in(change):
    def compiler(program):
        module = program.module()
        other = copy.deepcopy(module)._apply(change)

        def run(*inputs):
            outputs = other(*map(change, inputs))
            with torch.no_grad():
                return pytree.tree_map(lambda y, like: y.to(like.dtype), outputs, module(*inputs))

        return run

    return compiler


def converted(dtypes):
    return lambda x: x.to(dtypes.get(x.dtype, x.dtype))


RIGHT = {
    "plain": under(torch.enable_grad),
    "reordered": under(Reordered),
    "decomposed": under(Decomposed),
    "last_of_equals": under(LastOfEquals),
    "in_float64": computing_in(lambda x: x.double() if x.is_floating_point() else x),
    "fused": computing_in(converted({torch.half: torch.float, torch.bfloat16: torch.float})),
}


# Wrong compilers


def changing(change, position=-1):
    """Changes one output, in place on a copy."""

    def compiler(program):
        module = program.module()

        def run(*inputs):
            outputs, structure = pytree.tree_flatten(module(*inputs))
            y = outputs[position].detach().clone().contiguous()
            change(y.view(-1))
            outputs[position] = y
            return structure.unflatten(outputs)

        return run

    return compiler


def scaled(y, factor):
    y.copy_(y * factor) if y.is_floating_point() or y.is_complex() else y.add_(1)


def largest(y):
    index = y.abs().argmax()
    return y[index : index + 1]


def shaken(y):
    factors = 1 + 0.3 * torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    y.copy_((y * factors).to(y.dtype))


def constant(program):
    result = program.module()(*program.example_inputs[0])
    return lambda *inputs: copy.deepcopy(pytree.tree_map(torch.Tensor.detach, result))


def right_at_first(program):
    versions = iter([program.module()])
    later = changing(lambda y: scaled(y, 1.5))(program)
    return lambda *inputs: next(versions, later)(*inputs)


def one_buffer(program):
    module, kept = program.module(), []

    def run(*inputs):
        outputs = pytree.tree_map(torch.Tensor.detach, module(*inputs))
        kept.append(outputs)
        return pytree.tree_map(torch.Tensor.copy_, kept[0], outputs)

    return run


def backward_with(change):
    def compiler(program):
        module = program.module()

        def run(*inputs):
            y = module(*inputs)
            y.register_hook(change)
            return y

        return run

    compiler.promises = ["gradients"]
    return compiler


def second_best(program):
    """Right values, and in one row the index of an element that is worse."""
    module = program.module()

    class Worse(Rewriting):
        def topk(self, x, k):
            values, indices = x.topk(k)
            indices[3, 0] = x[3].argmin()
            return values, indices

        def sort(self, x, *_, **__):
            values, indices = x.sort()
            indices[3, 1] = indices[3, 0]
            return values, indices

        def argmax(self, x, dim):
            return torch.cat([x[:1].argmin(dim), x[1:].argmax(dim)])

    def run(*inputs):
        with Worse():
            return module(*inputs)

    return run


# Each with a pattern over the tags of the models on which it is wrong.
WRONG = {
    "zeros": (changing(torch.Tensor.zero_), ""),
    "negated": (changing(torch.Tensor.neg_), ""),
    "reversed": (changing(lambda y: y.copy_(y.flip(0) + (len(y) == 1))), ""),
    "five_percent": (changing(lambda y: scaled(y, 1.05)), ""),
    "per_mille": (changing(lambda y: scaled(y, 1.001)), r"\b(float|double)"),
    "one_element": (changing(lambda y: scaled(largest(y), 1.25)), ""),
    "one_nan": (changing(lambda y: y[-1:].fill_(torch.nan if y.is_floating_point() else -1)), ""),
    "noisy": (changing(shaken), ""),
    "flushes_the_smallest": (changing(lambda y: y[y.abs().argmin()].zero_()), "mixed"),
    "narrower": (
        computing_in(converted({torch.double: torch.float, torch.float: torch.bfloat16})),
        r"\b(float|double)",
    ),
    "constant": (constant, ""),
    "right_at_first": (right_at_first, ""),
    "one_buffer": (one_buffer, ""),
    "second_best": (second_best, "picks"),
    "zero_gradients": (backward_with(torch.zeros_like), "gradients"),
    "reversed_batch": (backward_with(lambda gradient: gradient.flip(0)), "batch"),
    "scaled_gradients": (backward_with(lambda gradient: gradient * 1.1), "gradients"),
}


def wrong_on(subject):
    return [name for name, (_, tags) in WRONG.items() if re.search(tags, subject.tags)]


globals().update(RIGHT, **{name: compiler for name, (compiler, _) in WRONG.items()})
