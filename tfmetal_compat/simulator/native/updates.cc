// The commonest float32 updates, in place. Through mirror variables, one launch of Adam would
// cost as much as ten other launches, which is not so on a GPU.
#include <cmath>

#include "kernels.h"

namespace sim {
namespace {

// Whether the inputs are float32 and, by the letters of `kinds`, scalars or like the variable.
bool Fits(const Tensors& in, string_view kinds) {
  const Dims shape = Shape(in[0]);
  for (size_t i = 0; i < in.size(); ++i)
    if (Type(in[i]) != TF_FLOAT || (kinds[i] == 's' ? Rank(in[i]) != 0 : Shape(in[i]) != shape))
      return false;
  return true;
}

void Descend(const Tensor& variable, float rate, const Tensor& step) {
  float* values = Data<float>(variable);
  const float* steps = Data<float>(step);
  for (int64_t i = 0, n = Count(variable); i < n; ++i) values[i] -= rate * steps[i];
}

void Adam(const Tensors& in) {
  const auto scalar = [&](int index) { return *Data<float>(in[index]); };
  const float rate = scalar(5) * std::sqrt(1 - scalar(4)) / (1 - scalar(3));
  const float beta1 = scalar(6), beta2 = scalar(7), epsilon = scalar(8);
  float *values = Data<float>(in[0]), *m = Data<float>(in[1]), *v = Data<float>(in[2]);
  const float* gradient = Data<float>(in[9]);
  for (int64_t i = 0, n = Count(in[0]); i < n; ++i) {
    m[i] += (gradient[i] - m[i]) * (1 - beta1);
    v[i] += (gradient[i] * gradient[i] - v[i]) * (1 - beta2);
    values[i] -= m[i] * rate / (std::sqrt(v[i]) + epsilon);
  }
}

}  // namespace

bool UpdateInPlace(const Node& node, const Tensors& in) {
  if (node.op == "AssignAddVariableOp" && Fits(in, "vv"))
    Descend(in[0], -1, in[1]);
  else if (node.op == "AssignSubVariableOp" && Fits(in, "vv"))
    Descend(in[0], 1, in[1]);
  else if (node.op == "ResourceApplyGradientDescent" && Fits(in, "vsv"))
    Descend(in[0], *Data<float>(in[1]), in[2]);
  else if (node.op == "ResourceApplyAdam" && !node.Number("use_nesterov") && Fits(in, "vvvssssssv"))
    Adam(in);
  else
    return false;
  return true;
}

}  // namespace sim
