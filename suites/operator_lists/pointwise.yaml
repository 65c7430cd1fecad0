backend: PrivateUse1
cpp_namespace: pointwise
class_name: Kernels
supported:
  - abs
  - add.Tensor
  - mul.Tensor
autograd:
  - relu
