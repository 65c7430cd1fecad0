"""Operators that work element by element."""

from orchestrator.generate.families.templates import table

FUNCTIONS = table("""
$f[A,L].{exp()|expm1()|exp2()|sin()|cos()|tanh()|sinh()|cosh()|atan()|asinh()|erf()|erfc()}
$f[A,L].{sigmoid()|sinc()|reciprocal()|square()|abs()|neg()|sign()|sgn()|deg2rad()|relu()}
$f[A,L].{log()|log2()|log10()|log1p()|sqrt()|rsqrt()|asin()|acos()|acosh()|atanh()|erfinv()}
$f[A,L].{floor()|ceil()|round()|trunc()|frac()|round(decimals={1|-1|0})|frexp()[0]}
$f[A,L].{isnan()|isinf()|isfinite()|isposinf()|isneginf()|signbit()|bool()|logical_not()}
$f[A,L].nan_to_num({|1.0|posinf=2.0|0.5, 7.0, -7.0})
$f[A,L].{lgamma()|digamma()|i0()|polygamma({0|1|2})|logit({|0.25|0.75})}
torch.special.{erfcx($f[L])|entr($f[L])|ndtr($f[L])|log_ndtr($f[L])|ndtri($f[L])|i1($f[L])}
torch.special.{i0e($f[L])|i1e($f[L])|bessel_j0($f[L])|spherical_bessel_j0($f[L])}
$f[A,L] ** {0|1|2|3|-1|-2|0.5|-0.5|1.5|2.0|7|33}
{2|0.5|1|0|-2|10.0} ** $f[A,L]
$f[A,L].{clamp(-1, 1)|clamp(2, -1)|clamp(min=0)|clamp(max=0.5)|clamp(-inf, inf)|clamp(min=nan)}
$f[A,L].clamp({$f[L], $f[A,1]|min=$f[L]|max=$f[]})
torch.{maximum($f[A,L], $f[L])|minimum($f[A,L], $f[L])|fmax($f[L], $f[L])|fmin($f[L], $f[L])}
torch.{atan2($f[A,L], $f[L])|hypot($f[L], $f[L])|copysign($f[L], {$f[L]|-0.0|1})}
torch.{logaddexp($f[L], $f[L])|logaddexp2($f[L], $f[L])|xlogy($f[L], {$f[L]|0|2})}
torch.{special.xlog1py($f[L], $f[L])|pow($f[A,L], $f[L])|ldexp($f[L], $j4[L])}
$f[A,L] {%|//} {$p[L]|-$p[L]|2|-2|0.5|inf|0.0}
torch.{fmod($f[A,L], {$p[L]|-2|inf})|div($f[A,L], {$p[L]|-2|0}, rounding_mode={"trunc"|"floor"})}
torch.lerp($f[A,L], $f[L], {0|1|0.25|2|$f[L]})
torch.{addcmul($f[L], $f[L], $f[L], value={0|1|-2})|addcdiv($f[L], $f[L], $p[L], value={0|2})}
torch.{add($f[A,L], $f[L], alpha={0|-1|2})|sub($f[L], $f[L], alpha=3)|rsub($f[L], 2, alpha=3)}
torch.isclose($f[A,L], $f[L], rtol={0|0.5}, atol={0|0.25}, equal_nan={True|False})
$f[A,L] {<|<=|>|>=|==|!=} {$f[L]|0|inf|nan}
a = $f[A,L]; {a * 0|a * 0.0|a - a|a / a|a == a|a != a|a <= a|a * torch.zeros_like(a)|0 / a}
a = $f[A,L]; b = {a + 0|0 - a|a * -1|-a|a - 0|a.abs()|a.ceil()|a.round()}; b.signbit() & (b == 0)
torch.where($b[A,L], {$f[L]|inf|nan|0}, {$f[A,1]|-inf|1.5})
$f[A,L].masked_fill($b[L], {-inf|nan|0|$f[]})
""")
ACTIVATIONS = table("""
F.{relu6|silu|mish|selu|hardswish|hardsigmoid|softsign|tanhshrink|logsigmoid}($f[A,L])
F.gelu($f[A,L], approximate={"none"|"tanh"})
F.{elu($f[A,L], {1.0|0.5|-1.0|0.0})|celu($f[A,L], {1.0|2.0|-1.0})}
F.leaky_relu($f[A,L], {0.25|2.0|-1.0|0.0|1})
F.hardtanh($f[A,L], {-1, 1|0, 6|-2.5, -0.5|1.0, 1.0|0.0, inf})
F.softplus($f[A,L], {1|2|0.5|-1}, {20|1|0})
F.{softshrink($f[A,L], {0|0.5|2})|hardshrink($f[A,L], {0|0.5|2})}
F.threshold($f[A,L], {0|1|-0.5}, {0|2|-inf})
F.{prelu($f[{A,3|A,3,L|2,3,A,B}], $w[{1|3}])|rrelu($f[A,L], 0.25, 0.75)}
F.glu($f[4,A,2], {0|-1})
""")
