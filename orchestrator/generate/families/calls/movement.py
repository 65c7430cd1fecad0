"""Operators that move, pick or make elements, and compute nothing."""

from orchestrator.generate.families.templates import table

VIEWS = table("""
$t[A,L][{-1|0|:, -1|None, ..., None|..., -2:|1:-1|-99:99|2:1|:, 1::3|:, -3::2|99:|:, :-99}]
$t[A,B,C].{permute(-1, 0, 1)|movedim(0, -1)|transpose(-1, 0)|mT|flatten(-2)|flatten(0, -2)}
$t[A,1,B,1].{squeeze()|squeeze({0|1|-1})|squeeze((1, -1))|squeeze((0, 1))|unsqueeze({-1|-5|4})}
$t[A,1].{expand(-1, 3)|expand(2, -1, -1)|expand(1, -1, 0)|broadcast_to(2, {A}, 3)}
$t[A,B,C].diagonal({0|1|-1|9|-9}, {0, 1|2, 0|-1, -2})
$t[A,L].{narrow(-1, -2, {1|2|0})|select({0|-1}, {-1|-2|1})|unbind({0|-1})[-1]}
$t[A,7].{split(3, -1)|split([0, 2, 5], 1)|chunk({3|5|9}, -1)|tensor_split({3|[5, 2]}, 1)}[{0|1|-1}]
$t[A,7].unfold(-1, {1|2|3|7}, {1|2|4})
$t[4,6].contiguous().{view(-1)[2:]|t()|view(2, -1)[1]}.reshape({-1|2, -1|-1, 1})
$t[A,4].contiguous().view(torch.{uint8|int8})
$t[A,B,L].flip({0|-1|(0, 2)|()})
$t[A,B,L].roll({1|-1|0|99|(1, -7), (0, 2)|(1, 1), (2, 2)|-9, 1|0, 0})
$t[A,B].{rot90({1|2|3|-1})|tril({0|1|-1|9|-9})|triu({0|1|-1|9|-9})}
$t[A,B].{repeat(2, 1)|repeat(2, 1, 3)|repeat(0, 2)|tile(2)|tile(2, 1, 2)}
$t[A,B].repeat_interleave({2|1|3, 0|2, -1})
$t[A].{diag({0|1|-2})|diag_embed({0|1|-1}, {-2, -1|1, 0})|diagflat(1)}
torch.cat([$t[A,L], {$t[A,1]|$t[A,0]|$t[0]|$t[A,B]}, $t[A,B]], {1|-1})
torch.{stack([$t[A,B], $t[A,B]], {0|1|-1|-3})|hstack([$t[A], $t[B]])|dstack([$t[A], $t[A]])}
torch.{block_diag($t[A,B], $t[C])|cartesian_prod($t[A], $t[B])|kron($t[A,B], $t[2,2])}
torch.meshgrid($t[A], $t[B], indexing={"ij"|"xy"})[{0|1}]
F.pad($t[A,B,L], {[1, 2]|[0, 0]|[-1, 2]|[1, -1, 0, 2]|[0, 0, 0, 0, 1, 1]|[-1, -1]}, value={0|1|2.5})
F.pad($f[A,4,5], {[1, 2]|[0, 3]|[-1, 2]|[2, 1, 3, 0]}, mode={"reflect"|"replicate"|"circular"})
F.pad($f[1,2,3,4,3], [1, 2, 0, 1, 2, 0], mode={"reflect"|"replicate"|"circular"})
F.{pixel_shuffle($t[{|2,}8,A,B], 2)|pixel_unshuffle($t[{|2,}A,4,6], 2)}
F.channel_shuffle($f[2,6,A,B], {2|3})
F.unfold($f[{|2,}A,5,6], {2|(1, 3)}, dilation={1|2}, padding={0|1|(2, 0)}, stride={1|2|(1, 3)})
F.fold($f[{|2,}8,6], {(3, 4), 2|(4, 6), 2, stride=2|(4, 5), 2, dilation=2|(1, 2), 2, padding=1})
""")
INDEXING = table("""
$t[5,4,3][{$j5[A]|:, $j4[A,B]|$j5[A], :, $j3[A]|$j5[A,1], $j4[B]|..., $j3[]|None, 1, $j4[A]}]
$t[5,4][{[0, -1]|:, [2, 2, 0]|[[0], [1]], [1, -1]|$k5[A].int()|True|1:, $k4[A]}]
$t[5,4].{index_select({0|-1}, $k4[{A|1|}])|take($j20[A,B])|take_along_dim($k4[5,A], 1)}
$t[5,4].gather({0|1|-1}, $k4[{3,2|1,4|4,1}])
$t[5,4].scatter(-1, $o[3].expand({2|5}, 3), {$t[5,4]|$t[5,3]|2|1.5})
$t[5,4].scatter_add({0|-1}, $k4[3,2], $t[{3,2|5,4}])
$t[5,4].scatter_reduce(0, $k5[3,4], $t[3,4], {"sum"|"prod"|"mean"|"amax"|"amin"},
  include_self={True|False})
$t[5,4].scatter(1, $k4[5,2], 2, reduce={"add"|"multiply"})
$t[5,4].{index_add(0, $k5[A], $t[A,4], alpha={1|2|-1})|index_fill({0|-1}, $j4[A], {1|$t[]})}
$t[5,4].{index_copy(1, $o[3], $t[5,3])|put($o[3], $t[3], {True|False})}
$f[5,4].index_reduce(0, $k5[A], $f[A,4], {"prod"|"mean"|"amax"|"amin"}, include_self={True|False})
$t[5,4].index_put([{$j5[A]|$j5[A], $j4[A]|$b[5]|$b[5,4]}], $t[{|1}], accumulate=True)
$t[5,4].index_put([{$o[4]|$o[4], $o[4]|$o[4] - 4}], $t[{|1|4}])
a = $t[4,5].clone(); a[{:, $o[3]|$b[4]|:, $b[5]|-1|1:3, ::2|..., -1|None|3:1}] = {1|$t[]}; a
$t[A,B].masked_scatter($b[{A,B|B}], $t[5,5])
$t[A,7].slice_scatter($t[A,2], {1|-1}, {0, 2|-2|5, 99|1, 5, 2|-7, -1, 3|-99, 2})
$t[A,B].select_scatter($t[A], {1|-1}, {0|-1|-2})
$t[4,4].diagonal_scatter($t[3], {1|-1}, {0, 1|1, 0})
a = $t[4,4].clone(); a.fill_diagonal_(1, wrap={True|False})
F.embedding($k5[{A|A,B|}], $w[5,L], padding_idx={None|0|-1}, scale_grad_by_freq={False|True})
F.embedding_bag($k5[A,B], $w[5,L], mode={"sum"|"mean"|"max"}, padding_idx={None|1})
F.one_hot($k5[{A|A,B|}], {5|7})
""")
FACTORIES = table("""
$t[1] + torch.arange({5|1, 8, 3|5, 0, -2|0.5, 3|0, 1, 0.25|-3, 3.0|2, 2}{|, dtype=torch.float64})
$t[1] + torch.arange({5|5, 0, -2|120, 127|0, 4, 1.0}, dtype=torch.{int8|uint8|int32|int64|half})
$t[1] + torch.linspace({0, 1|-2, 6|3, -5|0.5, 4.5}, {0|1|2|5}{|, dtype=torch.int64|,
  dtype=torch.half})
$t[1] + torch.{logspace(0, 3, {1|4}, base={2|10})|eye({3|2, 4|4, 2})|tril_indices(3, 4, {0|-1|2})}
$t[1] * torch.full([{A}], {2|2.5|True}{|, dtype=torch.int32|, dtype=torch.bool|, dtype=torch.half})
torch.{full_like($t[A,L], {2|2.5|True}|zeros_like($t[A,L]|ones_like($t[A,L]}{|, dtype=torch.int8})
$t[A].{new_full([2], {2|2.5})|new_zeros([])|new_ones([2, 0])|new_tensor([1, 2.5])}
$t[2] + torch.tensor({[1, 2]|[True, False]|[0.5, 0.5]|3|[[1], [2]]}{|, dtype=torch.int8})
$f[5] * torch.{hann_window|hamming_window|bartlett_window}({1|5}, periodic={True|False})
""")
