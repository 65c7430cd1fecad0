// Kernels on raw pointers. in_cpp.py says which are wrong.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>

using at::Tensor;

static Tensor empty_of(const Tensor& x) { return at::empty(x.sizes(), x.options()); }

Tensor add_rounds_up_to_vectors(const Tensor& a, const Tensor& b) {
  Tensor x = a.contiguous(), y = b.contiguous(), out = empty_of(x);
  const float *p = x.data_ptr<float>(), *q = y.data_ptr<float>();
  float* r = out.data_ptr<float>();
  for (int64_t start = 0; start < x.numel(); start += 8)
    for (int64_t i = start; i < start + 8; i++) r[i] = p[i] + q[i];
  return out;
}

Tensor relu_ignores_strides(const Tensor& x) {
  Tensor out = empty_of(x);
  const float* p = x.data_ptr<float>();
  for (int64_t i = 0; i < x.numel(); i++) out.data_ptr<float>()[i] = std::max(p[i], 0.f);
  return out;
}

static Tensor maximum_from(const Tensor& a, float start) {
  Tensor x = a.contiguous(), out = at::empty({x.size(0)}, x.options());
  for (int64_t row = 0; row < x.size(0); row++) {
    const float* p = x.data_ptr<float>() + row * x.size(1);
    out.data_ptr<float>()[row] = std::max(start, *std::max_element(p, p + x.size(1)));
  }
  return out;
}

Tensor maximum_starts_at_zero(const Tensor& x) { return maximum_from(x, 0.f); }

Tensor maximum_of_rows(const Tensor& x) { return maximum_from(x, -INFINITY); }

Tensor sum_term_by_term(const Tensor& x) {
  Tensor out = at::zeros({x.size(0)}, x.options());
  auto in = x.accessor<float, 2>();
  float* sums = out.data_ptr<float>();
  for (int64_t row = 0; row < x.size(0); row++)
    for (int64_t i = 0; i < x.size(1); i++) sums[row] += in[row][i];
  return out;
}

Tensor matmul_of_three_loops(const Tensor& a, const Tensor& b) {
  Tensor out = at::zeros({a.size(0), b.size(1)}, a.options());
  auto x = a.accessor<float, 2>(), y = b.accessor<float, 2>(), z = out.accessor<float, 2>();
  for (int64_t m = 0; m < a.size(0); m++)
    for (int64_t k = 0; k < a.size(1); k++)
      for (int64_t n = 0; n < b.size(1); n++) z[m][n] += x[m][k] * y[k][n];
  return out;
}

TORCH_LIBRARY(benchmark_cpp, library) {
#define DEFINE(name) library.def(#name, torch::dispatch(c10::DispatchKey::CPU, name))
  DEFINE(add_rounds_up_to_vectors);
  DEFINE(relu_ignores_strides);
  DEFINE(maximum_starts_at_zero);
  DEFINE(maximum_of_rows);
  DEFINE(sum_term_by_term);
  DEFINE(matmul_of_three_loops);
}
