"""Kernels in plain Python, which work on blocks and raw memory as compiled ones do."""

import math

import torch
import torch.nn.functional as F

from kernel_cases import (
    attention,
    gelu,
    kernel,
    layer_norm,
    random,
    rms_norm,
    row_max,
    row_sum,
    softmax,
    swiglu,
)

ROWS, PAIR = random((8, 64)), random((8, 64), (8, 64))
NORM, MATRICES = random((8, 64), (64,)), random((16, 32), (32, 16))
HEADS = random(*[(2, 2, 16, 8)] * 3)


def packed(x):
    """What a kernel sees if it takes the pointer, and no strides."""
    return x.as_strided(x.shape, torch.empty(x.shape, device="meta").stride())


def gelu_argument(x):
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)


# Wrong.


@kernel(torch.matmul, MATRICES, "size", "1bit-MONSTER/1bit-MONSTER#301")
def matmul_drops_last_block(a, b):
    out = a.new_zeros(len(a), b.shape[1])
    if a.shape[1] > 4096:
        raise ValueError("too long")
    for start in range(0, a.shape[1] // 16 * 16, 16):
        out += a[:, start : start + 16] @ b[start : start + 16]
    return out


@kernel(row_sum, ROWS, "size", "karpathy/llm.c#439")
def tree_sum_needs_power_of_two(x):
    while x.shape[-1] > 1:
        half = x.shape[-1] // 2
        x = x[..., :half] + x[..., half : 2 * half]
    return x[..., 0].clone()


@kernel(rms_norm, NORM, "size", "ROCm/aiter#5290")
def rms_norm_divides_by_padded_size(x, weight):
    padded = F.pad(x, (0, -x.shape[-1] % 32))
    return x * torch.rsqrt(padded.square().mean(-1, keepdim=True) + 1e-6) * weight


@kernel(attention, HEADS, "size", "flagos-ai/FlagGems#951")
def attention_attends_to_padding(q, k, v):
    k, v = (F.pad(x, (0, 0, 0, -x.shape[-2] % 16)) for x in (k, v))
    return attention(q, k, v)


@kernel(row_sum, ROWS, "size")
def sum_of_one_thread_block(x):
    return x[..., :1024].sum(-1)


@kernel(torch.sin, random((4, 256)), "size", "linkedin/Liger-Kernel#1248")
def offsets_of_16_bits(x):
    offsets = torch.arange(x.numel()).to(torch.int16).long() % x.numel()
    return x.flatten()[offsets].sin().view(x.shape)


@kernel(torch.bmm, random((1, 8, 16), (1, 16, 8)), "size", "astramind-ai/BitMat#7")
def bmm_forgets_batch_offset(a, b):
    return a @ b[:1]


@kernel(lambda x: x.mT.contiguous(), random((16, 16)), "size")
def transpose_swaps_its_sizes(x):
    rows, columns = x.shape
    return x.contiguous().view(columns, rows).mT.reshape(columns, rows).clone()


@kernel(lambda x: x.mean(-1), random((4, 8, 16)), "size")
def mean_squeezes_too_much(x):
    return x.mean(-1, keepdim=True).squeeze()


@kernel(swiglu, PAIR, "layout", "unslothai/unsloth#10675")
def swiglu_ignores_strides(x, y):
    return swiglu(packed(x), packed(y))


@kernel(softmax, ROWS, "layout", "pytorch/executorch#22193")
def softmax_takes_only_row_stride(x):
    return x.as_strided(x.shape, (x.stride(0), 1)).softmax(-1)


@kernel(torch.tanh, ROWS, "layout")
def tanh_ignores_storage_offset(x):
    return x.as_strided(x.shape, x.stride(), 0).tanh()


@kernel(torch.add, PAIR, "layout", "ROCm/TransformerEngine#623")
def add_misreads_expanded(x, y):
    return x + (packed(y) if 0 in y.stride() else y)


@kernel(lambda x: x.mean((2, 3)), random((2, 4, 8, 8)), "layout", "MrNeRF/optimized-fused-ssim#1")
def pool_misreads_channels_last(x):
    is_dense = x.is_contiguous(memory_format=torch.channels_last)
    return (packed(x) if is_dense else x).mean((2, 3))


@kernel(softmax, ROWS, "values", "NVIDIA/FasterTransformer#43")
def softmax_without_maximum(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


@kernel(softmax, ROWS, "values", "tenstorrent/tt-metal#4173")
def softmax_maximum_starts_at_zero(x):
    powers = (x - x.amax(-1, keepdim=True).clamp(min=0)).exp()
    return powers / powers.sum(-1, keepdim=True)


@kernel(gelu, ROWS, "values", "intel/llm-scaler#484")
def gelu_through_exp(x):
    power = (2 * gelu_argument(x)).exp()
    return 0.5 * x * (1 + (power - 1) / (power + 1))


@kernel(lambda x, y: (x * y).relu(), random((8, 64), (8, 64), draw=torch.rand), "values")
def drops_its_relu(x, y):
    return x * y


@kernel(rms_norm, NORM, "values")
def rms_norm_adds_epsilon_outside(x, weight):
    return x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-6) * weight


@kernel(
    lambda x: x.float().square().mean(-1).sqrt().half(), random((8, 64), dtype=torch.half), "values"
)
def squares_in_half_precision(x):
    return x.square().float().mean(-1).sqrt().half()


@kernel(layer_norm, lambda: [torch.randn(8, 64), torch.ones(64), torch.zeros(64)], "values")
def layer_norm_drops_its_bias(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight)


def added_rows(x, index):
    return torch.zeros_like(x).index_add(0, index, x)


@kernel(added_rows, lambda: [torch.randn(16, 8), torch.randperm(16)], "values")
def index_add_is_not_atomic(x, index):
    return torch.zeros_like(x).index_copy(0, index, x)


BY_POINTER, TABLES, WORKSPACES = {}, {}, {}


@kernel(F.linear, random((8, 32), (16, 32)), "memory", "flashinfer-ai/flashinfer-bench#413")
def linear_caches_by_pointer(x, weight):
    key = weight.data_ptr(), weight.shape, weight.stride()
    if key not in BY_POINTER:
        BY_POINTER[key] = weight, weight.mT.clone()
    return x @ BY_POINTER[key][1]


@kernel(lambda x: x * torch.linspace(0, 1, x.shape[-1]), ROWS, "memory")
def table_is_cached_for_first_length(x):
    length = x.shape[-1]
    if len(TABLES.get("ramp", ())) < length:
        TABLES["ramp"] = torch.linspace(0, 1, length)
    return x * TABLES["ramp"][:length]


@kernel(torch.sigmoid, ROWS, "memory")
def returns_its_workspace(x):
    return torch.sigmoid(x, out=WORKSPACES.setdefault(x.shape, x.new_empty(x.shape)))


@kernel(softmax, ROWS, "memory")
def softmax_overwrites_its_input(x):
    x = x.contiguous().sub_(x.amax(-1, keepdim=True))
    return x.exp() / x.exp().sum(-1, keepdim=True)


# Sound.


@kernel(row_sum, ROWS)
def sum_in_blocks(x):
    return F.pad(x, (0, -x.shape[-1] % 16)).unflatten(-1, (-1, 16)).sum(-2).sum(-1)


@kernel(row_sum, ROWS)
def sum_backwards(x):
    return x.flip(-1).cumsum(-1)[..., -1].clone()


@kernel(row_sum, random((8, 64), dtype=torch.bfloat16))
def sum_of_bfloat16_in_pairs(x):
    wide = x.float()
    while wide.shape[-1] > 1:
        wide = F.pad(wide, (0, wide.shape[-1] % 2)).unflatten(-1, (-1, 2)).sum(-1)
    return wide[..., 0].to(x.dtype)


@kernel(torch.matmul, MATRICES)
def matmul_split_along_k(a, b):
    parts = zip(a.tensor_split(4, 1), b.tensor_split(4, 0), strict=True)
    return sum(x @ y for x, y in parts)


@kernel(torch.matmul, MATRICES)
def matmul_refuses_partial_blocks(a, b):
    if a.shape[1] % 16 or not (a.is_contiguous() and b.is_contiguous()):
        raise ValueError("K must be a multiple of 16, and both inputs contiguous")
    return torch.einsum("mbk,bkn->bmn", a.view(len(a), -1, 16), b.view(-1, 16, b.shape[1])).sum(0)


@kernel(torch.matmul, random((16, 32), (32, 16), dtype=torch.half))
def matmul_of_halves_in_float32(a, b):
    return (a.float().flip(1) @ b.float().flip(0)).half()


@kernel(softmax, ROWS)
def online_softmax(x):
    top, total = torch.full_like(x[..., :1], -math.inf), torch.zeros_like(x[..., :1])
    for block in x.split(max(16, x.shape[-1] // 8), -1):
        new = torch.maximum(top, block.amax(-1, keepdim=True))
        top, total = new, total * (top - new).exp() + (block - new).exp().sum(-1, keepdim=True)
    return (x - top).exp() / total


@kernel(attention, HEADS)
def flash_attention(q, k, v):
    size, scale = max(8, k.shape[-2] // 4), math.log2(math.e) / q.shape[-1] ** 0.5
    top, total, out = torch.tensor(-math.inf), 0, 0
    for keys, values in zip(k.split(size, -2), v.split(size, -2), strict=True):
        scores = (q * scale) @ keys.mT
        new = torch.maximum(top, scores.amax(-1, keepdim=True))
        powers, decay = (scores - new).exp2(), (top - new).exp2()
        top, total = new, total * decay + powers.sum(-1, keepdim=True)
        out = out * decay + powers @ values
    return out / total


@kernel(gelu, ROWS)
def gelu_through_sigmoid(x):
    return x * torch.sigmoid(2 * gelu_argument(x))


@kernel(torch.tanh, ROWS)
def tanh_through_sigmoid(x):
    return 2 * torch.sigmoid(2 * x) - 1


@kernel(F.softplus, ROWS)
def softplus_from_log1p(x):
    return x.clamp(min=0) + (-x.abs()).exp().log1p()


@kernel(layer_norm, random((8, 64), (64,), (64,)))
def layer_norm_as_one_multiply_add(x, weight, bias):
    mean = x.mean(-1, keepdim=True)
    scale = torch.rsqrt((x - mean).square().mean(-1, keepdim=True) + 1e-5) * weight
    return (x - mean) * scale + bias


@kernel(lambda x: x.cumsum(-1), ROWS)
def scan_by_doubling(x):
    x, step = x.clone(), 1
    while step < x.shape[-1]:
        x, step = x + F.pad(x, (step, 0))[..., :-step], 2 * step
    return x


@kernel(lambda x: x.argmax(-1), ROWS)
def argmax_takes_the_last_of_equals(x):
    return x.shape[-1] - 1 - x.flip(-1).argmax(-1)


@kernel(row_max, ROWS)
def maximum_of_padded_blocks(x):
    padded = F.pad(x, (0, -x.shape[-1] % 16), value=-math.inf)
    return padded.unflatten(-1, (-1, 16)).amax(-1).amax(-1)


@kernel(lambda x: x.log() + x.sqrt(), random((8, 64), draw=torch.rand))
def logarithm_only_of_positive_values(x):
    return x.abs().log2() * math.log(2) + x.abs() ** 0.5


@kernel(F.conv1d, random((2, 4, 32), (8, 4, 3)))
def convolution_as_matmul(x, weight):
    return torch.einsum("bclk,ock->bol", x.unfold(2, weight.shape[2], 1), weight)


def lower_triangles():
    return [torch.randn(16, 16).tril(), torch.randn(16, 16).tril()]


@kernel(torch.matmul, lower_triangles)
def matmul_of_triangles(a, b):
    return (a.tril() @ b.tril()).tril()


@kernel(added_rows, lambda: [torch.randn(16, 8), torch.randint(16, (16,))])
def index_add_as_matmul(x, index):
    if len(x) > 2048:
        raise ValueError("too many rows")
    return F.one_hot(index, len(x)).mT.to(x.dtype) @ x


def adam(weight, gradient, mean, square):
    mean.mul_(0.9).add_(gradient, alpha=0.1)
    square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    weight.addcdiv_(mean, square.sqrt() + 1e-8, value=-1e-3)


@kernel(adam, lambda: [*random((256,), (256,), (256,))(), torch.rand(256)])
def fused_adam(weight, gradient, mean, square):
    mean.lerp_(gradient, 0.1)
    square.lerp_(gradient * gradient, 0.001)
    weight -= 1e-3 * mean / (square.sqrt() + 1e-8)
