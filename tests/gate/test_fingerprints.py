"""Which two failures are the same one."""

import json
import math
from dataclasses import replace

import pytest
import torch

from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.mismatch import Mismatch
from orchestrator.model.reports import Failure, Signature
from orchestrator.worker.failures import failure_from
from orchestrator.worker.judge.footprint import footprint

RTOL = {torch.float64: 1e-6, torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 2e-2}


def noise(shape, seed):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def values(actual, expected, name="output 0", **where):
    wide = torch.complex128 if expected.is_complex() else torch.float64
    got, wanted = actual.to(wide), expected.to(wide)
    rtol = RTOL.get(expected.real.dtype, 0) if expected.dtype != torch.bool else 0
    allowed = rtol * wanted.abs()
    wrong = ~torch.isclose(got, wanted, rtol=rtol, atol=0, equal_nan=True)
    marks = json.loads(json.dumps(footprint(actual, expected, wrong, allowed), allow_nan=False))
    return Mismatch("values", name, "values differ", footprint=marks, **where)


def of(*mismatches):
    signature = Signature("compute", "run", mismatches[0].aspect)
    return Fingerprint.of(Failure(signature, "wrong", mismatches=mismatches))


def same(one, other):
    assert one.covers(other) == other.covers(one)
    return one.covers(other)


def bumped(x, index, by):
    x = x.clone()
    x[index] += by
    return x


BUGS = {
    "scaled": lambda x: x * 1.5,
    "much larger": lambda x: x * 100,
    "shifted": lambda x: x + x.abs().mean(),
    "reversed": lambda x: x.flip(0),
    "zeros": lambda x: x * 0,
    "one element": lambda x: bumped(x, 3, x.abs().max()),
    "another element": lambda x: bumped(x, 4, x.abs().max()),
    "the other way": lambda x: bumped(x, 3, -x.abs().max()),
    "nan": lambda x: bumped(x, 3, math.nan),
    "nan elsewhere": lambda x: bumped(x, 4, math.nan),
    "infinite": lambda x: bumped(x, 3, math.inf),
    "scaled, and one more": lambda x: bumped(x * 1.5, 5, 3 * x.abs().max()),
}


@pytest.mark.parametrize("size", [8, 4096])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        *((torch.float64, scale) for scale in (1e-30, 1, 1e60, 1e250)),
        *((torch.float32, scale) for scale in (1e-30, 1, 1e30)),
        (torch.float16, 1),
        (torch.bfloat16, 1e9),
    ],
)
def test_a_bug_is_itself_under_other_rounding_and_no_other_bug(dtype, scale, size):
    def seen(bug, processor):
        x = noise(size, 0) * scale
        right, wrong = (x * (1 + RTOL[dtype] / 8 * noise(size, processor + n)) for n in (1, 2))
        return of(values(bug(wrong).to(dtype), right.to(dtype)))

    here, there = ({name: seen(bug, n) for name, bug in BUGS.items()} for n in (10, 20))
    alike = {(a, b) for a in BUGS for b in BUGS if same(here[a], there[b])}
    assert alike == {(name, name) for name in BUGS}


def test_elements_near_their_bound_may_flip():
    x, ramp = noise(5000, 0), torch.linspace(0, 5e-3, 5000)
    here, there = (x * (1 + ramp + 1e-4 * noise(5000, n)) for n in (1, 2))
    here, there = (values(y.float(), x.float()) for y in (here, there))
    assert here.footprint["place"] != there.footprint["place"]
    assert same(of(here), of(there))
    marginal = values(bumped(x, 0, 1.1e-3 * x[0]).float(), x.float(), "output 1")
    assert same(of(here), of(marginal, there))
    assert not same(of(here), of(marginal))


def test_wrong_values_in_place_of_zeros_round_by_their_neighbours():
    x, zeros = noise(20_000, 0), torch.zeros(20_000, dtype=torch.bfloat16)
    here, there = ((x + 3e-3 * noise(20_000, n)).bfloat16() for n in (1, 2))
    assert same(of(values(here, zeros)), of(values(there, zeros)))
    assert not same(of(values(here, zeros)), of(values(there * 1.2, zeros)))


def test_large_elements_do_not_hide_a_second_bug_in_small_ones():
    x = (noise(64, 0) * torch.tensor([1e9, 1e-9]).repeat(32)).float()
    assert not same(of(values(x * 2, x)), of(values(bumped(x * 2, 1, x[1]), x)))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int64, torch.complex64, torch.float8_e4m3fn]
)
def test_any_dtype_has_its_place(dtype):
    rows = torch.tensor([[0, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0]]).to(dtype)
    one, other = of(values(rows[1], rows[0])), of(values(rows[2], rows[0]))
    assert same(one, one) and not same(one, other)


def test_a_lost_nan_has_its_value():
    nan = torch.tensor([math.nan, 1.0])
    zero, two = (of(values(nan.nan_to_num(x), nan)) for x in (0, 2))
    assert same(zero, zero) and not same(zero, two)


def test_the_parts_of_a_complex_number_are_told_apart():
    one = torch.tensor(1 + 1j)
    assert not same(of(values(one + 1, one)), of(values(one + 1j, one)))


X = noise(16, 0).float()
MANY = [values(X + 1, X, f"output {n}") for n in range(17)]
SHAPE = Mismatch("shape", "output 1", "shape is (1, 2), expected (2,)")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (MANY[:16], MANY),
        (MANY[:1], [MANY[0], SHAPE]),
        ([SHAPE], [Mismatch("shape", "output 1", "shape is (2, 1), expected (2,)")]),
        ([values(X + 1, X, call=9)], [values(X + 1, X, call=0)]),
        ([MANY[0]], [MANY[0], values(X + 1, X, run=-1)]),
    ],
)
def test_every_output_aspect_and_call_counts(one, other):
    assert not same(of(*one), of(*other))


def test_an_error_in_another_call_is_another_failure():
    failure = failure_from(RuntimeError("gave up"), "run", "run")
    assert not same(Fingerprint.of(failure), Fingerprint.of(replace(failure, call=9)))


def test_of_stray_memory_only_the_steady_part_is_kept():
    def seen(seed, where=slice(0, 2), second=1, more=()):
        stray = bumped(X, where, noise(16, seed)[where].float())
        return of(values(stray, X), values(X + second, X, "output 1"), *more)

    record = seen(1).steady_with(seen(2))
    assert [wrong.varies for wrong in record.wrong] == [True, False]
    assert record.covers(record) and record.covers(seen(3)) and record.covers(seen(3, slice(0, 1)))
    assert record.covers(of(MANY[1]))
    assert not record.covers(seen(3, slice(0, 3))) and not record.covers(seen(3, slice(4, 6)))
    assert not record.covers(seen(3, second=2)) and not record.covers(seen(3, more=[SHAPE]))
    assert not seen(1).covers(record)


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("types ['erfinv']", "types ['erfinv', 'lgamma', 'sort']", False),
        ("types ['sort', 'erfinv']", "types ['erfinv', 'sort']", True),
        ("missing {'aten::a', 'aten::b'} here", "missing {'aten::b', 'aten::a'} here", True),
        ("no kernels: sort, topk", "no kernels: topk, sort", True),
        ("no kernels: sort, topk", "no kernels: topk, mode", False),
        ("no kernels:\n- sort\n- topk", "no kernels:\n- sort\n- mode", False),
        ("no kernels:\n- sort\n- topk", "no kernels:\n- topk\n- sort", True),
        ("cannot lower\n target: aten.sort", "cannot lower\n target: aten.mode", False),
        ("no kernel for conv3d int8", "no kernel for conv2d float32", False),
        ("no kernel for log2", "no kernel for log10", False),
        ("cannot load f32[2, 3]", "cannot load f16[2, 3]", False),
        ("cannot load [T.int32]", "cannot load [T.int64]", False),
        ("no method, error: 0x:14", "no method, error: 0x:20", False),
        ("wanted int8, got bool", "wanted bool, got int8", False),
        ("failed with error 18", "failed with error 33", False),
        ("failed with error 0x12", "failed with error 0x21", False),
        ("status=0xC0000005", "status=0xC0000017", False),
        ("load failed (18)", "load failed (33)", False),
        ("/tmp/a1/k.cpp:12:3: bad at 0x7f21aa00", "/var/b/j.cpp:9:1: bad at 0x55aa0011", True),
        ("bad node add_3 [buf7, %x, arg0_1]", "bad node add_12 [buf9, %y, arg3_1]", True),
        ("gave up after 1.52 s in process 4411", "gave up after 0.9 s in process 87", True),
    ],
)
def test_a_message_counts_by_its_operators_dtypes_and_codes(one, other, alike):
    failures = (failure_from(RuntimeError(text), "compile", "lower") for text in (one, other))
    assert same(*map(Fingerprint.of, failures)) == alike
