"""What real programs do around a compiled function. The compilers are right in all of it."""

import functools
import os
import random
import threading
import time
import types

import numpy
import pytest
import scaled
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint


@pytest.fixture(params=os.environ.get("BACKENDS", "aot_eager").split())
def compiled(request):
    torch._dynamo.reset()
    torch.manual_seed(0)
    return functools.partial(torch.compile, backend=request.param)


def block():
    return nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Dropout(0.2))


def train(step, parameters, steps=2):
    optimizer = torch.optim.SGD(parameters, 0.1)
    for _ in range(steps):
        step(torch.randn(2, 5, 8, requires_grad=True)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def test_quantized_as_torchao_does(compiled):
    layer = nn.Linear(8, 8)
    layer.extra_repr = types.MethodType(functools.partial(lambda _, bits: bits, bits="8"), layer)
    with torch.no_grad():
        compiled(lambda x: scaled.quantized(layer(x)))(torch.randn(2, 8))


def test_regions(compiled):
    model = nn.Sequential(*(compiled(block()) for _ in range(3)))
    train(model, model.parameters(), 1)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_outside(compiled, reentrant):
    model = compiled(block())
    train(lambda x: checkpoint(model, x, use_reentrant=reentrant), model.parameters())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_inside(compiled, reentrant):
    model = block()[:2]
    train(compiled(lambda x: checkpoint(model, x, use_reentrant=reentrant)), model.parameters())


def test_accumulation_under_autocast(compiled):
    model = compiled(block())
    with torch.autocast("cpu", torch.bfloat16):
        losses = [model(torch.randn(4, 8)).float().sum() for _ in range(2)]
    sum(losses).backward()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(torch.randn(4, 8)).float().sum()
    loss.backward()


def test_optimizer(compiled):
    model = nn.Linear(8, 8)
    optimizer = torch.optim.AdamW(model.parameters(), torch.tensor(1e-2))
    step = compiled(optimizer.step)
    for _ in range(3):
        model(torch.randn(4, 8)).square().sum().backward()
        step()


def test_loss_that_is_kept_aside(compiled):
    class Routed(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            self.balance = y.softmax(-1).square().mean()
            torch._dynamo.graph_break()
            return y.tanh(), y

    model = Routed(8, 8)
    first, second = compiled(model)(torch.randn(2, 3, 8))
    (first.sum() + second.square().sum() + model.balance).backward()


def test_unused_head_that_nothing_moves(compiled):
    heads = nn.ModuleList([nn.Linear(8, 2), nn.Linear(8, 2)])
    both = compiled(lambda x: [head(x) for head in heads])
    train(lambda x: both(x)[0], heads.parameters())


def test_write_to_an_output(compiled):
    compiled(nn.Linear(8, 8))(torch.randn(2, 3, 8)).relu_().sum().backward()


def test_some_gradients_and_several_passes(compiled):
    x = torch.randn(3, 8, requires_grad=True)
    y = compiled(nn.Linear(8, 2))(x * 2)
    for column in range(2):
        torch.autograd.grad(y[:, column].sum(), x, retain_graph=True)


def test_hooks_on_tensors(compiled):
    def hooked(x):
        y = x.sin()
        y.register_hook(lambda gradient: gradient * 2)
        return y

    x = torch.randn(4, requires_grad=True)
    x.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    y = compiled(hooked)(x)
    y.register_hook(torch.neg)
    y.sum().backward()


def test_penalty_on_the_gradient():
    model = torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), backend="eager")
    x = torch.randn(3, 4, requires_grad=True)
    (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    slope.square().sum().backward()


def test_transforms():
    sine = torch.compile(lambda x: x.sin() * x, backend="eager")
    torch.func.vmap(sine)(torch.randn(3, 4))
    torch.func.grad(lambda x: sine(x).sum())(torch.randn(4))
    with forward_ad.dual_level():
        sine(forward_ad.make_dual(torch.randn(4), torch.ones(4)))


def test_threads(compiled):
    model = compiled(nn.Sequential(nn.Linear(8, 8), nn.Tanh()).eval())
    model(torch.randn(4, 8))

    def serve():
        for _ in range(3):
            model(torch.randn(4, 8))

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def test_thread_that_counts_meanwhile(compiled):
    counts, done = {"ticks": 0, "scale": 2}, threading.Event()

    def tick():
        while not done.wait(0.001):
            counts["ticks"] += 1

    threading.Thread(target=tick).start()
    compiled(lambda x: x * counts["scale"])(torch.randn(3))
    done.set()


def test_loader(compiled):
    def centre(x):
        return x.sub_(1)

    # Inductor hangs in a forked worker, once its parent has compiled something.
    double = torch.compile(lambda rows: torch.stack(rows) * 2, backend="aot_eager")
    loader = torch.utils.data.DataLoader(torch.ones(4, 3), 2, num_workers=1, collate_fn=double)
    for batch in loader:
        assert compiled(centre)(batch).eq(1).all()


def test_open_file_and_generator(compiled, tmp_path):
    (tmp_path / "scales").write_text("2\n3\n")
    numbers = (n for n in range(9))
    with (tmp_path / "scales").open("rb", 0) as scales, (tmp_path / "log").open("w", 1) as log:

        def scaled(x):
            print("called", file=log)
            return x.sin() * int(scales.readline()) + next(numbers)

        sizes = [compiled(scaled)(torch.zeros(1)).item() for _ in range(2)]
    assert (sizes, (tmp_path / "log").read_text()) == ([0, 1], "called\ncalled\n")


def test_what_eager_does_not_repeat(compiled):
    times = []

    def partly_set(x):
        times.append(time.time())
        cache = torch.empty(2, 64)
        cache[0] = x * random.random()
        return cache

    compiled(partly_set)(torch.randn(64))
    compiled(lambda x: x * os.urandom(1)[0] * os.urandom(1)[0] + time.time() % 1)(torch.randn(3))


def test_numpy_draws(compiled):
    compiled(lambda x: x + torch.from_numpy(numpy.random.rand(64)))(torch.randn(64))


def test_draws_within_a_range(compiled):
    compiled(lambda x: x * torch.empty_like(x).uniform_(-3, 5))(torch.randn(64))


def test_draws_of_several_kinds(compiled):
    def noisy(x):
        x = nn.functional.dropout(x.T, 0.3) + torch.randn_like(x.T) * torch.randint(2, 9, (16,))
        return nn.functional.dropout1d(x, 0.5) + torch.rand(16)

    compiled(noisy)(torch.randn(16, 12, requires_grad=True)).sum().backward()


def test_cache_in_inference_mode(compiled):
    def decode(x, cache, layer):
        cache["keys"] = torch.cat([cache["keys"], layer(x)])
        cache["steps"] += 1
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, [cache["keys"]]).argmax(-1)

    layer, step = nn.Linear(4, 4), compiled(decode)
    with torch.inference_mode():
        cache = {"keys": torch.zeros(2, 4), "steps": 0}
        for _ in range(3):
            step(torch.randn(1, 4), cache, layer)


def test_lazy_and_sparse():
    model = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.LazyLinear(2))
    torch.compile(model, backend="aot_eager")(torch.tensor([1, 2])).sum().backward()


def test_own_error(compiled):
    with pytest.raises(Exception, match=r"size|dim"):
        compiled(lambda x: x @ x)(torch.ones(2, 3))


def test_an_infinite_gradient_that_eager_has_too(compiled):
    model = nn.Sequential(nn.BatchNorm1d(8), *block())
    step = compiled(lambda x: model(x) + x.sqrt())
    for call in range(400):
        step(torch.rand(4, 8).mul(call != 390).requires_grad_()).sum().backward()


def test_compiled_autograd(compiled):
    loss = compiled(block())(torch.randn(4, 8)).sum()
    with torch._dynamo.compiled_autograd._enable(compiled):
        loss.backward()
