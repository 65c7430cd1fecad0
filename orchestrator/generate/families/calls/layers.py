"""Layers, products and losses, with the arguments that models seldom give them."""

from orchestrator.generate.families.templates import table

CONVOLUTIONS = table("""
F.conv1d($f[{|2,}4,9], {$w[6,4,{1|2|3}]|$f[6,4,3]}, {None|$w[6]}, {1|2|3}, {0|1|4}, {1|2})
F.conv{1d($f[2,4,9], $w[6,4,{2|3}]|2d($f[1,4,6,7], $w[6,4,2,3]}, padding={"same"|"valid"},
  dilation={1|2})
F.conv2d($f[{|1,|2,}4,6,7], $w[{8,4,1,1], None|8,4,3,2], $w[8]}, {1|2|(1, 3)|[2]}, {0|1|(2,
  0)|[1]}, {1|2})
F.conv2d($f[2,4,6,7], $w[{4|8},{1,3,3], groups=4|2,1,2], groups=2}, stride={1|2}, padding={0|1})
F.conv3d($f[1,2,4,5,4], $w[4,{2,2,1,3]|1,2,2,2], groups=2}, stride={1|2}, padding={0|1})
F.conv_transpose1d($f[{|2,}4,5], $w[4,3,{1|3}], None, {2|3}, {0|1}, {0|1}, {1|2|4}, {1|2})
F.conv_transpose2d($f[2,4,3,5], $w[4,{1|3},{2,3|1,1}], None, 2, {0|1}, {0|1|(1, 0)}, {1|2|4}, {1|2})
""")
POOLING = table("""
F.avg_pool1d($f[{|2,}A,7], {2|3|4}, {1|2|3}, {0|1}, {True|False}, {True|False})
F.avg_pool2d($f[{|2,}A,7,8], {2|3|(2, 3)|6|[3]}, {None|1|2|3}, {0|1}, {True|False}, {True|False},
  {None|None|3})
F.avg_pool3d($f[1,2,5,4,5], {2|3}, {None|1|2}, {0|1}, {True|False}, {True|False}, {None|2})
F.max_pool1d($f[{|2,}A,9], {2|3}, {1|2|3}, {0|1}, {1|2}, {True|False})
F.max_pool2d($f[{|2,}A,7,8], {2|3|(2, 3)|[3]}, {1|2|3|(3, 1)}, {0|1}, {1|2}, {True|False})
F.max_pool2d($d[{|2,}A,7,8], {2|3|(3, 2)}, {1|2|3}, {0|1}, {1|2}, {True|False}, True)[1]
F.max_pool{2d($d[1,A,9,8], {6|(1, 1)}|3d($d[1,2,5,4,5], 2}, {1|2}, ceil_mode={True|False})
F.adaptive_avg_pool{1d($f[A,7], {1|3|9})|2d($f[{|2,}A,6,7], {1|3|(4, 7)|(None, 2)|8})}
F.adaptive_{avg|max}_pool3d($d[1,2,4,5,3], {1|2|(3, 2, 4)})
F.adaptive_max_pool2d($d[{|2,}A,6,7], {1|3|(3, 7)|(4, 2)}, return_indices=True)[{0|1}]
F.lp_pool{1d($p[2,A,7]|2d($p[2,A,5,6]}, {1|2|3}, 2, {None|1}, {True|False})
a, b = F.max_pool2d($d[1,A,4,6], 2, return_indices=True); F.max_unpool2d(a, b, 2)
F.interpolate($f[2,A,{5|4,6|2,4,2}], {size={1|2|8}|scale_factor={2|0.5|1.5|1}},
  mode={"nearest"|"area"})
F.interpolate($f[1,A,4,8], {size={1|(2, 16)}|scale_factor={2|4}}, mode="nearest-exact")
F.interpolate($f[{1|2},A,{4,5|1,3|5,1}], {size={1|3|(7, 2)}|scale_factor={2|1.7|(1, 2.5)|1.1}},
  mode={"bilinear"|"bilinear"|"bicubic"}, align_corners={True|False})
F.interpolate($f[1,A,{5], mode="linear"|3,2,4], mode="trilinear"}, {size={1|7}|scale_factor=1.7},
  align_corners={True|False})
F.grid_sample($f[2,A,4,5], $f[2,B,C,2] / 2, {"bilinear"|"bicubic"},
  {"zeros"|"border"|"reflection"}, {True|False})
F.affine_grid($f[2,2,3], [2, 1, {1|3}, 4], align_corners={True|False})
""")
NORMS = table("""
F.layer_norm($f[A,B,L], [{L}], {None|$w[L]}, {None|$w[L]}, {1e-5|0.5})
F.{layer_norm|rms_norm}($f[A,B,L], [{B}, {L}], {None|$w[B,L]}, eps={1e-5|0.5})
F.group_norm($f[A,6{|,L|,B,C}], {1|2|3}, {None|$w[6]}, {None|$w[6]}, {1e-5|0.5})
F.batch_norm($f[A,3{|,L|,B,C}], $v[3], $v[3], {None|$w[3]}, {None|$w[3]}, eps={1e-5|0.5})
F.batch_norm($f[A,3,L], {None, None|$v[3], $v[3]}, {None|$w[3]}, None, True, {0.25|1.0|0.0})
F.instance_norm($f[A,3,{L|B,C}], {None, None|$v[3], $v[3]}, {None|$w[3]}, {None|$w[3]}, eps=0.5)
F.{local_response_norm($f[2,5,A], {2|3}, 0.5)|normalize($f[A,L], {1|2|inf}, {0|-1}, {1e-12|4})}
F.{cosine_similarity($f[A,L], $f[{A|1},L], {0|1}, {1e-8|4})|pairwise_distance($f[A,L], $f[L],
  {1|2})}
torch.{cdist($f[A,L], $f[B,L], {0|1|2|inf})|pdist($f[A,L], {1|2})}
""")
PRODUCTS = table("""
$t[{L|A,L|1,L|2,A,L|2,1,1,L}] @ $t[{L|L,B|L,1|2,L,B|1,L,1}]
$t[{A,1|2,A,1|1,1}] @ $t[{1,B|2,1,B|1}]
torch.addmm($t[{B|A,B|A,1|}], $t[A,{k:=L|1}], $t[{k},B], beta={1|0|2}, alpha={1|0|-1|2})
torch.{baddbmm|addbmm}($t[{B|A,B|1}], $t[2,A,L], $t[2,L,B], beta={1|0|2}, alpha={1|0|2})
torch.{addmv($t[A], $t[A,L], $t[L]|addr($t[A,B], $t[A], $t[B]}, beta={1|0|2}, alpha={1|0|2})
torch.{outer($t[A], $t[B])|inner($t[A,L], $t[B,L])|vdot($t[L], $t[L])|linalg.cross($t[A,3],
  $t[1,3])}
torch.einsum({"ii->i", $t[A,A]|"ij,kj", $t[A,L], $t[B,L]|"...i,i", $t[A,B,L], $t[L]|"ij->",
  $t[A,B]})
torch.{tensordot($t[A,B,C], $t[C,B], ([1, 2], [1, 0]))|matrix_power($t[3,3], {0|1|2})}
F.linear($f[{L|A,L|A,B,L|2,1,A,L}], {$w[C,L]|$f[C,L]}, {None|$w[C]|$f[C]|$w[1]|$w[]})
F.{linear($f[A,L], $w[L])|bilinear($f[A,B], $f[A,C], $w[2,B,C], {None|$w[2]})}
F.scaled_dot_product_attention($f[{h:=|2,|1,2,}A,8], $f[{h}B,8], $f[{h}B,{8|4}],
  {None|$b[A,B]|$f[A,B]|$f[1,B]|is_causal=True}, scale={None|0.5|-1.0})
F.scaled_dot_product_attention($f[1,4,A,8], $f[1,2,B,8], $f[1,2,B,8], enable_gqa=True)
""")
LOSSES = table("""
F.{mse_loss|l1_loss|smooth_l1_loss|huber_loss|soft_margin_loss}($f[A,L], $f[A,L], reduction={r})
F.{smooth_l1_loss($f[L], $f[L], beta={0.0|2.0}|huber_loss($f[L], $f[L], delta=0.5}, reduction={r})
F.{cross_entropy|nll_loss}($f[A,5{s:=|,B|,B,C}], $k5[A{s}], {None|$v[5]}, ignore_index={-100|1},
  reduction={r})
F.cross_entropy($f[A,5], {$k5[A]|$u[A,5]}, {None|$v[5]}, label_smoothing={0.25|1.0}, reduction={r})
F.binary_cross_entropy({$u[A,L]|$u[A,L].round()}, $u[A,L], {None|$v[L]}, reduction={r})
F.binary_cross_entropy_with_logits($f[A,L], $u[A,L], pos_weight={None|$v[L]}, reduction={r})
F.kl_div($f[A,L], $f[A,L].relu(), log_target={True|False}, reduction={r})
F.{poisson_nll_loss($f[L], $p[L], full=True|gaussian_nll_loss($f[L], $f[L], $p[L]}, reduction={r})
F.multi_margin_loss($f[A,5], $k5[A], {1|2}, {1.0|0.5}, {None|$v[5]}, reduction={r})
F.{hinge_embedding_loss($f[L]|margin_ranking_loss($f[L], $f[L]}, $f[L].sign(), 0.5, reduction={r})
""")
LOSSES = [form.replace("{r}", '{"none"|"mean"|"sum"}') for form in LOSSES]
