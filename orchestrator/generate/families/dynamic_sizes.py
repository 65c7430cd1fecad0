"""Several calls whose sizes differ, with arithmetic on the sizes."""

from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.calls import movement, reductions
from orchestrator.generate.families.templates import table

# The second call makes the sizes symbolic, and the later ones reuse that graph if its guards hold.
CALLS = [
    [(3, 5), (4, 7), (9, 4), (6, 18)],
    [(4, 4), (6, 6), (5, 9), (2, 3)],
    [(5, 8), (8, 16), (3, 33), (17, 2)],
    [(2, 3), (7, 12), (12, 7), (25, 10)],
]
NUMBERS = table("""
{(n - 7)|(3 - m)|(n - m)|n|-m|n * m} {//|%} {2|3|-2|-3|m|(n + 1)}
{n / m|n / 2|(n - 6) / 4|n ** 0.5|n * 0.5|2 ** n|n ** 2|(-1) ** n|n ** -1}
{int|round|math.floor|math.ceil|math.trunc}({n / 2|(3 - m) / 2|n * 1.5|-n / 4|m / n})
{max|min}({n, m|n - m, 0|n, 4.5|n // 2, 3|-n, -m, -4})
abs({n - m|3 - n}) {+ 1|// 2|% 3}
{n & 3|n ^ m|n >> 1|1 << n|(n - m) >> 1|(n - m) & 5|divmod(n - m, 3)[{0|1}]}
{(n > m)|(n == m)|(n % 2 == 0)|(not n - 4)} {+ 1|* 2.5|and m}
{n if n > m else -m|(n * m) // n|(2 * n + 1) // 2|n // 2 * 2|(n % 4) % 2|(n * m + 1) % m}
{(n - 8) / 2 % 2|n / 2 // -1.5|float(n) // 2|round(n / 4, 1)|math.sqrt(n * n)|math.log2(2 ** n)}
""")
WITH_NUMBER = table("""
a {+|*|<} s
a.new_full([2], s)
torch.{full([2], s)|tensor(s)|tensor([s, 1])|scalar_tensor(s)} + a[0, 0]
a.{clamp(max=s)|masked_fill(a > 0, s)|add(a, alpha=s)}
""")
SHAPES = table("""
a[{n // 2:|:-(n // 2)|n - 5:|:, -n:|:, :n|:, m - n:|::2, 1::3|n - 1|-n|:, m // 2|1:-1|:, 3:6}]
a.{reshape(m, n)|t().reshape(n, m)|flatten()|view(-1, 1)}{.flip(0)|[1::2]|.roll(n, 0)|.cumsum(0)}
a.{repeat(2, 1)|repeat_interleave(2, 1)|repeat(1, n)|expand(m, n, m)}.flatten(){[::3]|.flip(0)|[n:]}
a.{roll(n, 1)|roll(-m)|roll(n - m, 0)|tril(n - m)|triu(n // 2)|diagonal(n - m)|unfold(1, 2, 2)}
a.{chunk(2, 1)|split(3)|tensor_split(3, 1)|split([1, m - 1], 1)}[{0|-1}]
F.pad(a, {[0, -m % 4]|[n, 0]|[1, 1 - m]|[n - m + 1 if n > m else 0, 1]}, value=1)
F.{avg_pool1d|max_pool1d}(a[None], 2, {1|2|3}, {0|1}, ceil_mode={True|False})
F.adaptive_{avg|max}_pool2d(a[None], {1|2|(3, 2)|(n, 2)})
F.interpolate(a[None, None], {scale_factor={2|1.5|0.5}|size=(m, n)|size=4}, mode="bilinear")
F.interpolate(a[None], {scale_factor={2|0.5}|size=2 * m})
torch.arange({n|n, 0, -2|-n, m, 3|0, n, 0.5|m, m + n}) {* 2|// 3|% -3|- n}
torch.{linspace(0, n, m)|eye(n, m)|ones(n, m).cumsum(1)|arange(n * m).view(n, m)}
torch.cat([a, a[{1:|:1|:n // 2}] * 2]){.sum(0)|.flip(0)|[n - 1:]|.t().flatten()}
a[torch.arange(n) {- n|// 2|* 3 % n|% -n}]
a.{mean|var|argmax|amin|softmax|logsumexp}({0|1})
b = a.clone(); b[{n // 2:|:, -n:|-1|::2|:, m - 3:}] {=|+=} {m|1}; b
""")
SHARED_CALLS = [form for form in (*reductions.REDUCTIONS, *movement.VIEWS) if "[A,L]" in form]


def write(builder: TemplateBuilder) -> None:
    builder.pack_kind, builder.call_sizes = "calls", builder.one_of(*CALLS)
    builder.header.append("import math")
    builder.sizes |= {"A": "n", "L": "m"}
    x = builder.add_input(builder.tensor(["n", "m"], "float32"))
    builder.lines.append(f"a, (n, m) = {x}, {x}.shape")
    for _ in range(builder.between(1, 2)):
        forms = builder.one_of(WITH_NUMBER, WITH_NUMBER, SHAPES, SHAPES, SHARED_CALLS)
        if forms is WITH_NUMBER:
            builder.lines.append(f"s = {builder.fill(NUMBERS)}")
        builder.output(builder.write(forms))
