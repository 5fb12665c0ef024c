// Image ops as a GPU has them: channels first, and gradients of dilated convolutions.
#include <algorithm>
#include <cstring>

#include "kernels.h"

namespace sim {
namespace {

Tensor Transposed(const Tensor& t, const Dims& order) {
  return Cpu("Transpose", {t, Int32Vector(order)});
}

Dims Int32Values(const Tensor& t) { return Dims(Data<int32_t>(t), Data<int32_t>(t) + Count(t)); }

// Moves the channels last in a list with one or two items for each dimension.
Dims ChannelsLast(Dims items) {
  std::rotate(items.begin() + items.size() / 4, items.begin() + items.size() / 2, items.end());
  return items;
}

// Copies each tap between a filter and the same filter with its holes written out.
void CopyTaps(const Tensor& dense, const Tensor& spread, const Dims& dilations, bool to_spread) {
  const Dims shape = Shape(dense);
  const int64_t spread_width = Shape(spread)[1];
  const size_t tap = shape[2] * shape[3] * TF_DataTypeSize(Type(dense));
  for (int64_t y = 0; tap && y < shape[0]; ++y) {
    for (int64_t x = 0; x < shape[1]; ++x) {
      char* a = Data<char>(dense) + (y * shape[1] + x) * tap;
      char* b = Data<char>(spread) + (y * dilations[1] * spread_width + x * dilations[2]) * tap;
      std::memcpy(to_spread ? b : a, to_spread ? a : b, tap);
    }
  }
}

}  // namespace

bool IsChannelsFirst(const Node& node) {
  static const Names& ops = *new Names(Words(
      "Conv2D Conv2DBackpropInput Conv2DBackpropFilter DepthwiseConv2dNative "
      "DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter "
      "MaxPool MaxPoolGrad AvgPool AvgPoolGrad DepthToSpace SpaceToDepth"));
  return ops.count(node.op) && node.Text("data_format") == "NCHW";
}

Tensor EvaluateChannelsFirst(Node node, Tensors in) {
  node.attrs["data_format"] = StringAttr("NHWC");
  for (const char* key : {"strides", "ksize", "dilations", "explicit_paddings"})
    if (node.attrs.count(key)) node.attrs[key] = IntsAttr(ChannelsLast(node.Numbers(key)));
  for (size_t i = 0; i < in.size(); ++i) {
    if (i == 1 && Contains(node.op, "Conv")) continue;  // The filter.
    if (Rank(in[i]) == 4)
      in[i] = Transposed(in[i], {0, 2, 3, 1});
    else if (Type(in[i]) == TF_INT32 && Count(in[i]) == 4)  // A shape.
      in[i] = Int32Vector(ChannelsLast(Int32Values(in[i])));
  }
  const Tensor out = Evaluate(node, in, 1)[0];
  return Contains(node.op, "BackpropFilter") ? out : Transposed(out, {0, 3, 1, 2});
}

bool IsDilatedGradient(const Node& node) {
  if (node.op != "Conv2DBackpropInput" && node.op != "Conv2DBackpropFilter") return false;
  const Dims d = node.Numbers("dilations");
  return d.size() == 4 && d[0] == 1 && d[3] == 1 && d[1] > 0 && d[2] > 0 && d[1] * d[2] > 1;
}

// A dilated filter is a larger plain one with zeros between its taps.
Tensor DilatedGradient(Node node, Tensors in) {
  const bool for_filter = node.op == "Conv2DBackpropFilter";
  const Dims dilations = node.Numbers("dilations");
  const Dims shape = for_filter ? Int32Values(in[1]) : Shape(in[1]);
  if (shape.size() != 4 || shape[0] < 1 || shape[1] < 1)
    throw Error{TF_INVALID_ARGUMENT, node.op + ": filter must be 4-dimensional and have taps"};
  Dims spread_shape = shape;
  for (int d : {0, 1}) spread_shape[d] = (shape[d] - 1) * dilations[d + 1] + 1;
  node.attrs["dilations"] = IntsAttr({1, 1, 1, 1});
  if (for_filter) {
    const Tensor spread = Cpu(node.op, {in[0], Int32Vector(spread_shape), in[2]}, node.attrs);
    Tensor dense = Zeros(Type(spread), shape);
    CopyTaps(dense, spread, dilations, /*to_spread=*/false);
    return dense;
  }
  const Tensor spread = Zeros(Type(in[1]), spread_shape);
  CopyTaps(in[1], spread, dilations, /*to_spread=*/true);
  return Cpu(node.op, {in[0], spread, in[2]}, node.attrs);
}

}  // namespace sim
