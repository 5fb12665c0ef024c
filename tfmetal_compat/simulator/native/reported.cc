// The errors and wrong results of single ops: those that users reported, or emulation predicts.
#include <atomic>
#include <cmath>
#include <cstring>

#include "faults.h"

namespace sim {
namespace {

string ShapeText(const Tensor& t) {
  string text;
  for (int64_t dim : Shape(t)) text += (text.empty() ? "" : ",") + std::to_string(dim);
  return "[" + text + "]";
}

Tensor TanhOverflows(const Node&, const Tensors& in, const Tensor& right) {
  if (Type(right) != TF_FLOAT) return right;
  Tensor out = Clone(right);
  const float* x = Data<float>(in[0]);
  for (int64_t i = 0, n = Count(out); i < n; ++i)
    if (std::fabs(x[i]) > 44) Data<float>(out)[i] = NAN;
  return out;
}

Tensor WrongFromEleventhCall(const Node&, const Tensors&, const Tensor& right) {
  static std::atomic<int64_t> calls{0};  // Per process, fused products included.
  return ++calls > 10 ? Scaled(right, 1.05f) : right;
}

Tensor SameNumbersAgain(const Node& node, const Tensors& in, const Tensor& right) {
  return Cpu("Stateless" + node.op, {in[0], Int32Vector({1, 1})},
             {{"dtype", TypeAttr(Type(right))}});
}

// The state is rebuilt from the seeds at each launch. These are the CPU's first numbers.
Tensor FirstNumbersAgain(const Node& node, const Tensors& in, const Tensor& right) {
  if (!node.Number("seed") && !node.Number("seed2")) return right;
  const Tensor key = Zeros(TF_UINT64, {1}), counter = Zeros(TF_UINT64, {2});
  Data<int64_t>(key)[0] = node.Number("seed");
  Data<int64_t>(counter)[1] = node.Number("seed2");
  const string kind = node.op == "RandomStandardNormal" ? "RandomNormal" : node.op;
  return Cpu("Stateless" + kind + "V2", {in[0], key, counter, Int32Scalar(1)},
             {{"dtype", TypeAttr(Type(right))}});
}

Tensor OtherStream(const Node&, const Tensors&, const Tensor& right) {
  Tensor out = Clone(right);
  const size_t width = TF_DataTypeSize(Type(out));
  const char* from = Data<char>(right);
  char* to = Data<char>(out);
  for (int64_t i = 0, n = Count(out); i < n; ++i)
    std::memcpy(to + i * width, from + (n - 1 - i) * width, width);
  return out;
}

Tensor GradientInEveryRow(const Node& node, const Tensors& in, const Tensor& right) {
  const int64_t indexed = node.Number("shrink_axis_mask");
  if (Rank(right) != 5 || !indexed || !IsFloat(Type(right))) return right;
  if (node.Number("ellipsis_mask") || node.Number("new_axis_mask")) return right;
  const Tensor axis = Int32Scalar(__builtin_ctzll(indexed));
  return Cpu("BroadcastTo", {Cpu("Sum", {right, axis}, {{"keep_dims", BoolAttr(true)}}), in[0]});
}

Tensor ChannelIndexWraps(const Node&, const Tensors&, const Tensor& right) {
  constexpr int64_t kLimit = 65536;
  const int64_t channels = Shape(right).back();  // Convolutions reach this point in NHWC.
  if (channels <= kLimit) return right;
  Tensor out = Clone(right);
  const size_t width = TF_DataTypeSize(Type(out)), excess = (channels - kLimit) * width;
  for (int64_t start = 0; start < Count(out); start += channels) {
    char* pixel = Data<char>(out) + start * width;
    std::memmove(pixel, pixel + kLimit * width, excess);
    std::memset(pixel + kLimit * width, 0, excess);
  }
  return out;
}

Tensor SortsSixteenValues(const Node&, const Tensors&, const Tensor& right) {
  if (Type(right) != TF_FLOAT) return right;
  Tensor out = Clone(right);
  const int64_t k = Shape(out).back();
  for (int64_t i = 0, n = Count(out); i < n; ++i)
    if (i % k >= 16) Data<float>(out)[i] = -0.0f;
  return out;
}

struct WrongResult {
  const char* fault;
  const char* ops;
  Tensor (*spoil)(const Node& node, const Tensors& in, const Tensor& right);
};

constexpr WrongResult kWrongResults[] = {
    {"tanh_nan", "Tanh", TanhOverflows},
    {"matmul_late", "MatMul", WrongFromEleventhCall},
    {"random_repeat", "RandomUniform", SameNumbersAgain},
    {"seeded_random_repeat", "RandomUniform RandomStandardNormal TruncatedNormal",
     FirstNumbersAgain},
    {"random_streams",
     "RandomUniform RandomStandardNormal TruncatedNormal StatelessRandomUniform "
     "StatelessRandomUniformV2 StatelessRandomNormal StatelessRandomNormalV2 "
     "StatelessTruncatedNormal StatelessTruncatedNormalV2",
     OtherStream},
    {"slice_gradient", "StridedSliceGrad", GradientInEveryRow},
    {"conv_wide_channels", "Conv2D", ChannelIndexWraps},
    {"sort_negative_zero", "TopK TopKV2", SortsSixteenValues},
};

}  // namespace

void RaiseReportedError(const Node& node, const Tensors& in) {
  if (Contains(node.op, "FusedBatchNorm") && Rank(in[0]) == 5 && Fault("batch_norm_rank5"))
    throw Error{TF_INVALID_ARGUMENT, "input must be 4-dimensional" + ShapeText(in[0])};
  // As if the kernel looked for the bounds where the op's first version has them.
  if (node.op == "StatelessRandomUniformIntV2" && Fault("integer_random"))
    throw Error{TF_INVALID_ARGUMENT, "minval must be 0-D, got shape " + ShapeText(in[2])};
}

Tensor ReportedResult(const Node& node, const Tensors& in, const Tensor& right) {
  static const auto& by_op = *[] {
    auto* index = new std::map<string, vector<WrongResult>>;
    for (const WrongResult& wrong : kWrongResults)
      for (const string& op : Words(wrong.ops)) (*index)[op].push_back(wrong);
    return index;
  }();
  const auto it = by_op.find(node.op);
  if (it == by_op.end()) return right;
  Tensor out = right;
  for (const WrongResult& wrong : it->second)
    if (Fault(wrong.fault)) out = wrong.spoil(node, in, out);
  return out;
}

}  // namespace sim
