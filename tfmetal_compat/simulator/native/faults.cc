// Which faults are on, and those that can strike any op: "KIND:OP" or "KIND:OP:N".
#include "faults.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace sim {
namespace {

constexpr float kScale = 1.002f;
constexpr int64_t kLarge = 65536;
constexpr size_t kLeakedBytes = 1 << 20;

struct OpFaults {
  std::map<string, int64_t> first_launch;  // By kind.
  mutable std::atomic<int64_t> launches{0};

  bool Strikes(const char* kind) const {
    const auto it = first_launch.find(kind);
    return it != first_launch.end() && launches >= it->second;
  }
};

struct Faults {
  Names named;
  std::map<string, OpFaults> by_op;
  mutable std::map<string, string> first_values;
  bool noise = false;
  uint64_t noise_seed = 0;

  explicit Faults(const char* list) {
    for (const string& fault : Words(list ? list : "")) {
      const size_t colon = fault.find(':');
      const string kind = fault.substr(0, colon);
      const string rest = colon == fault.npos ? "" : fault.substr(colon + 1);
      const size_t second = rest.find(':');
      if (kind == "noise") {
        noise = true;
        noise_seed = std::strtoull(rest.c_str(), nullptr, 10);
      } else if (rest.empty()) {
        named.insert(kind);
      } else {
        by_op[rest.substr(0, second)].first_launch[kind] =
            second == rest.npos ? 1 : std::atoll(rest.c_str() + second + 1);
      }
    }
  }

  const OpFaults* For(const string& op) const {
    const auto it = by_op.find(op);
    return it == by_op.end() ? nullptr : &it->second;
  }
};

// Replaced lists are never freed, so running kernels need no lock.
std::atomic<const Faults*> current_faults{new Faults(std::getenv("TFMETAL_COMPAT_SIM_FAULTS"))};

// Ops whose rounding may differ between two correct devices.
bool IsInexact(const string& op) {
  static const Names& ops = *new Names(Words(
      "AddN AvgPool AvgPoolGrad BatchMatMul BatchMatMulV2 BiasAddGrad Conv2D Conv2DBackpropFilter "
      "Conv2DBackpropInput DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter "
      "DepthwiseConv2dNativeBackpropInput Div DivNoNan Erf Exp FusedBatchNormGradV3 "
      "FusedBatchNormV3 L2Loss Log Log1p LogSoftmax MatMul Mean Pow Prod RealDiv Reciprocal "
      "ResizeBilinear Rsqrt RsqrtGrad Sigmoid SigmoidGrad Softmax SoftmaxCrossEntropyWithLogits "
      "SparseSoftmaxCrossEntropyWithLogits Sqrt Sum Tanh TanhGrad UnsortedSegmentSum"));
  return ops.count(op) || Contains(op, "Apply") || Contains(op, "CudnnRNN");
}

bool AnyLarge(const Tensors& tensors) {
  for (const Tensor& t : tensors)
    if (Count(t) > kLarge) return true;
  return false;
}

// Integer arithmetic stays right, since it computes shapes. Verdicts on floats do not.
bool CanBeSpoilt(const Node& node, const Tensors& in, const Tensors& out, size_t index) {
  if (index > 2 && Contains(node.op, "FusedBatchNorm")) return false;  // Scratch space.
  if (index > 2 && Contains(node.op, "CudnnRNNV")) return false;
  if (IsFloat(Type(out[index]))) return true;
  return out.size() == 1 && node.op != "Cast" && !in.empty() && IsFloat(Type(in[0]));
}

}  // namespace

bool Fault(const string& name) { return current_faults.load()->named.count(name); }

string FirstWith(const string& key, const string& value) {
  static std::mutex& mutex = *new std::mutex;
  const std::lock_guard lock(mutex);
  return current_faults.load()->first_values.emplace(key, value).first->second;
}

void BeforeOp(const Node& node, const Tensors& in) {
  RaiseReportedError(node, in);
  const OpFaults* faults = current_faults.load()->For(node.op);
  if (!faults) return;
  ++faults->launches;
  if (faults->Strikes("abort")) {
    std::fprintf(stderr, "Simulated METAL device: abort in %s\n", node.op.c_str());
    std::abort();
  }
  while (faults->Strikes("hang")) sleep(1);
  if (faults->Strikes("error"))
    throw Error{TF_INTERNAL, "Simulated METAL device: error in " + node.op};
  if (faults->Strikes("leak")) {
    // Written through `volatile`, or the compiler would leave the pages untouched.
    auto* leaked = static_cast<volatile char*>(std::malloc(kLeakedBytes));
    for (size_t at = 0; leaked && at < kLeakedBytes; at += 1024) leaked[at] = 1;
  }
}

void AfterOp(const Node& node, const Tensors& in, Tensors& out) {
  if (out.empty()) return;
  out[0] = ReportedResult(node, in, out[0]);
  const Faults& all = *current_faults.load();
  const OpFaults* faults = all.For(node.op);
  const bool noisy = all.noise && IsInexact(node.op);
  if (!faults && !noisy) return;
  const bool large = faults && faults->Strikes("large") && (AnyLarge(in) || AnyLarge(out));
  for (size_t i = 0; i < out.size(); ++i) {
    if (Count(out[i]) == 0 || !CanBeSpoilt(node, in, out, i)) continue;
    if (noisy) out[i] = WithNoise(out[i], all.noise_seed);
    if (large || (faults && faults->Strikes("scale"))) out[i] = Scaled(out[i], kScale);
    if (faults && faults->Strikes("last")) out[i] = WithWrongLast(out[i]);
  }
}

}  // namespace sim

// Replaces the faults of a running process, and restarts their launch counts.
extern "C" void TfMetalCompatSimSetFaults(const char* list) {
  sim::current_faults = new sim::Faults(list);
}
