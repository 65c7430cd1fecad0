"""Every dtype beside every other, beside Python's scalars, and beside tensors with no axis."""

from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

OTHER = "{$a[L]|$a[L]|$a[]|$a[A,1]|2|-3|0|1|1.0|2.5|-0.5|True|300|70000}"
DIVISOR = "{$n[L]|$n[L]|$n[]|2|-3|1|1.0|0.5|-2.5}"
FORMS = table("""
$a[A,L] {+|*|<|<=|>|==|!=} {other}
{other} {+|*|>=} $a[A,L]
$i[A,L] - {$i[L]|$f[]|2|0.5|300}
{1|2.5|-3} - {$i[A,L]|$f[A,L]}
$a[A,L] / {divisor}
{$i[A,L]|$f[A,L]} {//|%} {divisor}
{7|-7|2.5} {/|//|%} {$k4[L] + 1|$p[L]}
torch.{fmod({$i[L]|$f[L]}, {divisor})|div($i[L], {divisor}, rounding_mode={"trunc"|"floor"})}
{$i[A,L]|$f[A,L]} ** {0|1|2|3|2.0|1.0|0.0|$k4[L]|$k4[]|True}
{2|-1|2.0|1|0.5} ** {$k4[L]|$k4[L].to(torch.uint8)|$b[L]}
torch.{maximum|minimum|fmax|atan2|copysign|logical_and|logical_or|logical_xor}($a[A,L], $a[{L|}])
torch.{bitwise_and|bitwise_or|bitwise_xor}({$i[A,L]|$b[A,L]}, {$i[L]|$b[L]|$i[]|3|True})
$i[A,L] {<<|>>} {1|$k4[L]|$k4[]}
torch.add($a[A,L], {$i[L]|2}, alpha={2|-1|0})
torch.where($b[A,L], {$a[L]|$a[]|1|2.5|True}, {$a[L]|$a[]|0|0.5|False})
{$i[A,L]|$f[A,L]}.clamp({0.5, 2.5|1, 2.5|min=1.5|max=2|$a[L]|None, $a[L]|$i[L], $f[L]|max=$f[]})
torch.{cat([$a[L], $a[{A|0}]])|stack([$a[L], $a[L]])|isin($i[L], $f[A])|outer($a[A], $a[L])}
$a[A,L].masked_fill($b[L], {1|2.5|True|$k4[]|$p[]})
$a[A,L].{sin|exp|sqrt|rsqrt|log1p|tanh|sigmoid|erf|reciprocal|atan|log2|expm1|deg2rad|sinc}()
{$i[A,L]|$f[A,L]}.{floor|ceil|round|trunc|abs|neg|sign|relu|square|isnan|isinf|signbit|nan_to_num}()
$a[A,L].{sum|cumsum|nansum}({0|-1}{|, dtype=torch.{float32|float64|int64|int32|bool}})
$a[A,3].{prod|cumprod}(-1{|, dtype=torch.{float32|float64|int64|bool}})
$a[A,L].{mean(-1, dtype=torch.float{32|64})|softmax(-1, dtype=torch.float32)|logsumexp(-1)}
$a[A,L].{any|all|amax|count_nonzero}({|0|-1})
$a[A,L].abs().to(torch.{int8|uint8|int32|int64|bool|half|bfloat16}).to(torch.{float32|int64|bool})
($f[A,L] {+ 2048|/ 3|* 1e-9}).{half()|bfloat16()}.{float()|double()|bool()}
a = $f[A,L].clone(); a.{add_|mul_|copy_}($a[{L|}]); a {* 2|/ 3}
a = $i[A,L].clone(); a.{add_($i[L])|copy_($p[L])|fill_(2.5)|mul_($b[L])|copy_($b[L])}; a {* 2|/ 2}
a = $a[A,L].clone(); a[{0|:, 1:|$b[A]}] = {2.5|True|3|$p[]}; a + a
torch.{addcmul($f[L], $i[L], $a[L], value=2)|lerp($f[L], $f[L], 1)|hypot($f[L], $f[])}
F.{hardtanh($i[L], 0, 2)|relu6($i[L])|threshold($i[L], 1, 2)|pad($a[L], [1, 1], value=2.5)} * 2
($k4[L] + {2**24|2**31|2**53}) {+ 1|// 3|% 7|* 2|== 2**24 + 1|> 2.0**31|/ 1}
torch.{gcd|lcm}($k9[L], $j9[L]{|.int()})
""")


def write(builder: TemplateBuilder) -> None:
    forms = [form.replace("{other}", OTHER).replace("{divisor}", DIVISOR) for form in FORMS]
    for _ in range(builder.between(1, 3)):
        builder.output(builder.write(forms))
