// A backend that computes on the CPU and copies the result back.
#include "PrivateUse1NativeFunctions.h"

#include <ATen/ATen.h>

namespace pointwise {

at::Tensor Kernels::abs(const at::Tensor& self) {
  return at::abs(self.cpu()).to(self.device());
}

at::Tensor Kernels::add(const at::Tensor& self, const at::Tensor& other, const at::Scalar& alpha) {
  return at::add(self.cpu(), other.cpu(), alpha).to(self.device());
}

at::Tensor Kernels::mul(const at::Tensor& self, const at::Tensor& other) {
  return at::mul(self.cpu(), other.cpu()).to(self.device());
}

at::Tensor Kernels::relu(const at::Tensor& self) {
  return at::relu(self.cpu()).to(self.device());
}

}  // namespace pointwise
