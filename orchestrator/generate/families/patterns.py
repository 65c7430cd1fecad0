"""What the compilers rewrite, and the graphs next to it that they must leave alone."""

from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

NO_OPS = table("""
$t[A,L] {+|*} torch.{zeros|ones}({{L}|{A}, {L}|2, {A}, {L}|[]}{|, dtype=torch.float64|,
  dtype=torch.int32})
a = $t[A,L]; torch.{add|sub}({a, torch.zeros_like(a)|torch.zeros_like(a), a}, alpha={1|2})
a = $t[A,L]; torch.div(a, torch.ones_like(a), rounding_mode={None|"floor"|"trunc"})
$f[A,L].abs().to(torch.{half|bfloat16|int32|bool|double|uint8}).to(torch.{float|double|half})
$t[3,3,3].permute({1, 2, 0|2, 0, 1|0, 2, 1}).permute({1, 2, 0|2, 0, 1|0, -1, 1}) * 2
$t[4,6].reshape({6, 4|24|2, 12}){|.t()}.reshape({4, 6|6, 4}) * 2
$t[1] + torch.full([{A}, {L}], {1|2|2.5|True},
  dtype=torch.{bool|int8|int64|half|float}).cumsum({0|-1})
$t[1] + torch.{ones|zeros}({A}, {L}).{cumsum(1, dtype=torch.int32)|sum(0)|tril()|roll(1)|argmax(0)}
$f[1] + (torch.full([4], {100|-3},
  dtype=torch.int8) {* 2|// 2|% 2|+ 100|>> 1}).{float()|to(torch.uint8)}
$f[1] + torch.full([4], {1.0|2049.0|0.1}).{half()|view(torch.int32)|int()|bool()}.double()
$t[1] + (torch.arange({8|-4, 4},
  dtype=torch.{int8|int64|float32}) {* 50|// -3|% 3|/ 2|- 9}).{abs()|int()}
$t[8][(torch.arange(8) {- 8|* 3 % 8|// 2|* -1|% -3}){|.clamp(0, 5)|.abs() % 8|.flip(0)}]
a = $f[A,L]; {1 / a.abs().add(1).sqrt()|a.neg().neg()|a.square().sqrt()|a.relu().relu()}
a = $f[A,L] {* 2|* -2|/ -0.5|* $f[L]|/ $p[A,1]|* $f[]|* 0}; a.{softmax|log_softmax}({0|-1})
a = $f[A,L]; b = (a - a.amax({0|1}, keepdim=True)).exp(); b / b.sum({0|1}, keepdim=True)
a = $t[A,L]; a.{amax|amin|sum}({0|1}, keepdim=True) + a.{amax|amin|sum}({|0|1, keepdim=True}).sum()
""")
SPLITS = table("""
a = $t[6,6].split({2|[1, 2, 3]|[3, 0, 3]}, {0|1|-1});
  torch.cat({a|a[::-1]|a[:2]|[a[0], a[2]]|[*a, a[0]]}, {0|1|-1})
a = $t[4,4].{chunk(2, {0|1})|unbind({0|1})|split(1, {0|1})};
  torch.{cat|stack}({a|a[::-1]|a[1:]}, {0|-1})
torch.cat([$t[2,4], $t[{2|3},4]]).{split(2)|split([1, 3], 1)|chunk(2)|split([2, 2], -1)}[{0|1}] * 2
a = torch.cat([$t[A,3], $t[A,4]], 1); torch.cat([a, a[:, {:2|:3|:5|:-1|1:3|:99|:4:2}]], 1)
a = $t[8,A].split(4); b = a[{0|1}].split({2|[1, 3]}); torch.cat([b[1], a[1], b[0]])
torch.cat([b.{relu()|tanh()|clamp(0, 1)} for b in $f[A,6].split({2|3}, 1)][::{1|-1}], {0|1})
torch.stack([b.squeeze({0|1}) for b in $t[{3,1|1,3|3,3}].split(1, {0|1})], {0|-1})
""")
PRODUCTS = table("""
torch.{add|sub}($t[A,L] @ $t[L,B], {$t[B]|$t[A,1]|$t[2,A,B]|$t[]|$a[B]|2}{||, alpha=2})
torch.addmm($f[{B|A,B}], $f[A,L], $f[L,B], beta={1|0|2}, alpha={1|2}).{relu()|neg()|sigmoid()}
$t[A,L] @ $t[L,B] {+|-} $t[{A|1},C] @ $t[C,{B|1}]
$f[A,L] @ $i[L,B].to({float}) {* $f[B]|+ 1}
a = $f[A,L]; torch.cat([a @ $w[L,B], a @ $w[L,{B|C}]], 1)
a = $f[A,L]; F.linear(a, $w[B,L], {None|$w[B]}) {*|+} F.linear(a{|.flip(0)}, $w[B,L], $w[B])
F.linear($f[A,B,L]{|.transpose(0, 1)}, $w[C,L], {None|$w[C]}){.mT|.permute(2, 0,
  1)| + $w[C]| + $w[1,1]}
($f[A,L] @ $w[L,B]{|.relu()} + $w[{B|A,B|A,1|1}]).{relu()|clamp(-1, 1)|abs()}
($f[A,L] @ $w[B,L].{t()|permute(1, 0)|mT} {*|/|-} {2|$v[B]}).clamp({0, 6|min=1|-2, -1})
""")
ATTENTION = table("""
q, k, v = $f[2,4,4,4], $f[2,4,4,4], $f[2,4,4,4];
  s = q{|.permute(0, 2, 1, 3)} @ k.{transpose(-2, -1)|transpose(-2, -1)|permute(0, 2, 3,
  1)|transpose(1, 3)};
  s = s {/ 2.0|* 0.5|/ -2.0|* 1|/ 2|* $p[]|/ $p[4]};
  s = {s|s|s + $f[4,4]|s + $f[2,1,1,4]|s + $b[4,4]|s.masked_fill($b[4,4], {-1e4|0.0|-2.0})};
  s.softmax({-1|-1|3|-2|1}) @ v{|.permute(0, 2, 1, 3)}
q, k, v = $f[4,4,4], $f[4,4,4], $f[4,4,4];
  torch.bmm(torch.bmm(q, k.{transpose(1, 2)|permute(2, 1, 0)}).softmax({-1|-1|1|0}), v)
""")
# A backend that keeps images channels-last must put each later operator's axes right.
IMAGES = table("""
F.conv2d($f[{1|2},3,4,4], $w[4,3,{1,1], None|3,3], $w[4], padding=1})
F.conv2d($f[1,4,4,4], $w[4,1,3,3], padding=1, groups=4)
F.conv_transpose2d($f[1,4,2,2], $w[4,{4,2,2], stride=2|2,2,2], stride=2, groups=2})
F.conv2d(F.pad($f[1,3,4,4], {[1, 1, 1, 1]|[2, 0, 0, 2]}, value={0|0|1}), $w[4,3,3,3])
F.{max_pool2d|avg_pool2d}($f[1,4,8,8], 2, 2)
F.interpolate($f[1,4,2,2], scale_factor=2, mode="bilinear")
""")
AFTER_IMAGES = table("""
F.batch_norm({x}, $v[4], $v[4], {None, None|$w[4], $w[4]|$w[4], None}, eps={1e-5|0.5})
{x} {+|*|-|/} {$v[4]|$v[4,1,1]|$v[1,4,1,1]|$v[4,1]|$v[]|$p[4]|$p[1,4,4,4]|2}
{x}.{relu()|clamp(-1, 2)|clamp(min=1)|clamp(max=-1)|abs()|sigmoid()|neg()}
{x}.relu() + {x}
F.{hardtanh({x}, -2.0, 1.0)|leaky_relu({x}, 0.5)|prelu({x}, $w[{1|4}])|elu({x}, 0.5)|hardswish({x})}
{x}.{permute(0, 2, 3, 1)|permute(0, 3, 1, 2)|mT|flip(1)|softmax({1|2|-3})|transpose(1, 2)}
torch.{maximum|minimum|add}({x}, {x}.{mT|transpose(1, 3)|amax({1|-1}, keepdim=True)})
{x}.{reshape(-1, 4, 4, 4)|contiguous()|contiguous(memory_format=torch.channels_last)|clone()}
F.linear({x}, $w[4,4])
""")
LAST = table("""
{x}
{x}.{mean|amax|sum}({1|-1|(2, 3)|(-1, -2)|(1, 2)}, keepdim={True|False})
{x}[{:, 1:|..., 1:3|:, :, -1|:, :, 1:, :2|0|:, ::2}]
torch.{cat|stack}([{x}, {{x}|{x}.mT|{x}.relu()}], {0|1|2|-1|-3})
{x}.{flatten(1)|flatten(2)|unsqueeze(2)|squeeze(0)|split(2, {1|-1})[1]|expand(2, -1, -1, -1, -1)}
F.pad({x}, {[1, 0]|[0, 0, 1, 2]|[0, 0, 0, 0, 1, 0]}, value={0|1})
F.{pixel_shuffle({x}, 2)|adaptive_avg_pool2d({x}, {1|2})|max_pool2d({x}, 2, {1|2})}
{x} @ {{x}|$w[4,2]}
""")


def write(builder: TemplateBuilder) -> None:
    forms = builder.one_of(NO_OPS, NO_OPS, SPLITS, PRODUCTS, ATTENTION, IMAGES, IMAGES)
    name = builder.write(forms, float=f"torch.{builder.float_dtype}")
    if forms is IMAGES:
        for _ in range(builder.between(0, 2)):
            name = builder.write(AFTER_IMAGES, x=name)
        name = builder.write(LAST, x=name)
    builder.output(name)
