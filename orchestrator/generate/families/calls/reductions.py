"""Operators that reduce, scan or order an axis."""

from orchestrator.generate.families.templates import table

REDUCTIONS = table("""
$t[A,B,L].{sum|amax|amin|any|all}({0|-1|-2|(0, 2)|(-1, 0)|(0, 1, 2)|()}{|, keepdim=True})
$t[A,L].{max|min}({0|-1}{|, keepdim=True}){.values|.indices}
$t[A,L].{max()|min()|sum()|any()|all()|count_nonzero({|0|-1})|aminmax()[{0|1}]}
$t[A,L].{argmax|argmin}({|0|-1|keepdim=True|1, keepdim=True})
$t[A,L].{sum|nansum|cumsum}({0|-1}, dtype=torch.{float64|float32})
$f[A,B].{prod()|prod({0|-1}{|, keepdim=True})|cumprod({0|-1})|logcumsumexp({0|-1})}
$t[A,L].{cumsum({0|-1})|cummax({0|-1})[{0|1}]|cummin({0|-1})[{0|1}]}
$f[A,B,L].{mean|nanmean|nansum}({None|0|-1|(0, 2)|(-1, -2)|[]}{|, keepdim=True|,
  dtype=torch.double})
$f[A,B,L].{var|std}({None|0|-1|(0, 2)}, correction={0|1|2|0.5|9|-1}{|, keepdim=True})
torch.{var_mean|std_mean}($f[A,L], {0|-1|None}, correction={0|1})[{0|1}]
$f[A,L].{logsumexp({0|-1|(0, 1)})|softmax({0|-1})|log_softmax({0|-1})|softmax(0, torch.float64)}
$f[A,B,C,L].{softmax({0|1|-2})|log_softmax({1|-2})|mean({1|(2, 3)|(-1, -2)|(1, 2)}, {True|False})}
torch.linalg.vector_norm($f[A,L], {0|1|2|3|inf|-inf|-1|0.5}, {None|0|-1}, {True|False})
torch.{linalg.matrix_norm($f[A,B], {"fro"|1|-1|inf})|dist($f[L], $f[L], {0|1|2|inf})}
$f[A,L].{renorm({1|2}, {0|1}, {1.0|4.0})|norm({1|2|"fro"}, {0|-1})}
$t[A,L].sort(dim={0|-1}, stable=True, descending={True|False})[{0|1}]
$t[A,L].{median()|median({0|-1}).values|nanmedian()|kthvalue(1, {0|-1}).values}
$t[A,L].topk({1|2}, {0|-1}, largest={True|False}).values
$d[A,L].{topk(2, {0|-1}, {True|False}).indices|argsort({0|-1}, {True|False})}
$f[A,L].quantile({0.0|0.5|1.0}, {0|-1}, interpolation={"linear"|"lower"|"nearest"|"midpoint"})
torch.bucketize($f[A,L], torch.tensor([-1, 0, 0, 2.5]), right={True|False}, out_int32={True|False})
torch.searchsorted(torch.tensor([-1, 0, 0, 2.5]), $f[L], side={"left"|"right"})
torch.isin($t[A,L], {$t[B]|$t[33]|1}, invert={True|False})
$t[A,L].diff({1|2}, {0|-1})
torch.{trapezoid($f[A,L], dx=2)|cumulative_trapezoid($f[A,L])|gradient($f[A,L], dim=1)[0]}
$t[A,B].{trace()|diagonal({1|-1}).sum()}
""")
