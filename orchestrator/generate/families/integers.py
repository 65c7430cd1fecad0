"""Narrow integers and booleans through casts and reductions, at sizes with a vector tail."""

from __future__ import annotations

from orchestrator.generate import dtypes
from orchestrator.generate.builder import Shape, Value
from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

NARROW = ("int8", "int8", "uint8", "uint8", "int16", "bool", "bool", "int32", "int64")
ANY_TYPE = table("""
{x} {&|^} {y}
{x}.bitwise_or({y})
~{x}
torch.{maximum|minimum}({x}, {y})
torch.where({x} {>|==|!=} {y}, {x}, {y})
{x}.masked_fill({y} == 0, 1)
{x}.{flip(-1)|flip(0)|roll(3, -1)}
F.pad({x}, {[1, -1]|[-2, 2]}, value={0|1})
torch.cat([{x}[..., :1], {y}[..., 1:]], -1)
""")
# These wrap around. In 32 and 64 bits that is undefined in C++, so they get small values.
ARITHMETIC = table("""
{x} {+|*} {y}
{x} {+|*|-} {1|3|100}
{x} - {y}
{x}.{neg|abs|sign|square|relu}()
{x} {//|%} {2|3|7}
torch.{fmod({x}, 3)|div({x}, 3, rounding_mode="trunc")}
{x} {//|%} (({y} & 7) + 1)
{x} {<<|>>} {1|3|({y} & 3)}
{x}.clamp({1, 100|min=2|max=5|5, 2})
{x} ** {2|3}
torch.add({x}, {y}, alpha={2|3})
""")
LOGIC = ["{x} {+|*} {y}", "torch.logical_{and|or|xor}({x}, {y})", "{x}.logical_not()"]
COMPARISONS = ["{x} {<|<=|>|>=|==|!=} {{y}|{y}|0|1|100}", "torch.logical_{and|or|xor}({x}, {y})"]
REDUCTIONS = table("""
{x}.{amax|amin|sum|any|all}({dim}{|, keepdim=True})
{x}.{max|min|sum|any|all|count_nonzero}()
{x}.{max|min}({dim}){.values|.indices}
{x}.sum({dim}, dtype=torch.{int8|uint8|int16|bool|int64})
{x}.cumsum({dim}{||, dtype=torch.int16|, dtype=torch.uint8})
{x}.{cummax|cummin}({dim}).values
{x}.aminmax(dim={dim})[{0|1}]
{x}.prod({dim}, dtype=torch.{int8|uint8|bool})
{x}.to(torch.{int8|uint8|int16}).{argmax|argmin}({{dim}|})
{x}.sort(dim={dim}, stable=True, descending={True|False})[{0|1}]
{x}.{float|double}().{amax|amin}({dim})
{x}.to(torch.{int8|uint8}).{float|half|bfloat16}().{amax|amin}({dim})
""")


def _input(builder: TemplateBuilder, shape: Shape, dtype: str) -> Value:
    values = dtypes.small(dtype)
    if dtype == "bool":
        values = builder.one_of(values, "[False] * 20 + [True]", "[True] * 20 + [False]", "[True]")
    elif dtype not in ("int32", "int64"):
        least, most = dtypes.limits(dtype)
        # Values far from zero show what an unused lane or a wrong start adds.
        one_sided = [f"range({most - 60}, {most})", f"range({least + 2}, {least + 60})"]
        values = builder.one_of(values, dtypes.extreme(dtype), *one_sided)
    return Value(builder.add_input(builder.strided_tensor(shape, dtype, values)), shape, dtype)


def _step(builder: TemplateBuilder, x: Value) -> Value:
    kind = builder.one_of("cast", "cast", "comparison", "any", "arithmetic", "arithmetic")
    if kind == "cast":
        dtype = builder.dtype(NARROW)
        return Value(builder.assign(f"{x}.to(torch.{dtype})"), x.shape, dtype)
    arithmetic = LOGIC if x.dtype == "bool" else ARITHMETIC
    forms = {"comparison": COMPARISONS, "any": ANY_TYPE, "arithmetic": arithmetic}[kind]
    if x.dtype in ("int32", "int64"):
        forms = [form for form in forms if not any(word in form for word in ("*", "square", "<<"))]
    if x.shape[-1] <= 2:  # too short to be cropped
        forms = [form for form in forms if "pad" not in form]

    def other() -> Value:
        return builder.reuse(lambda y: y.dtype == x.dtype) or _input(builder, x.shape, x.dtype)

    name = builder.assign(builder.fill(forms, x=x, y=other))
    return Value(name, x.shape, "bool" if kind == "comparison" else x.dtype)


def _reduced(builder: TemplateBuilder, x: Value) -> str:
    return builder.assign(builder.fill(REDUCTIONS, x=x, dim=builder.one_of(0, -1, -1)))


def write(builder: TemplateBuilder) -> None:
    leading = builder.one_of((), (), (2,), (3,), (17,), (33,), (2, 9))
    x = _input(builder, (*leading, builder.length()), builder.dtype(NARROW))
    builder.values.append(x)
    for _ in range(builder.between(1, 4)):
        x = _step(builder, x)
        builder.values.append(x)
        if builder.chance(1 / 3):
            builder.outputs.append(_reduced(builder, x))
    builder.outputs.append(x.name if builder.chance(1 / 3) else _reduced(builder, x))
