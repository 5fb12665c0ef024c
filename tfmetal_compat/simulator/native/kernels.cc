#include "kernels.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "faults.h"

namespace sim {
namespace {

struct Kernel {
  Node node;
  bool uses_variables;
};

// For 16-bit types that the CPU has no kernel for.
Tensors InFloat32(Node node, Tensors in, int outputs) {
  const auto type = TF_DataType(node.Number("T"));
  node.attrs["T"] = TypeAttr(TF_FLOAT);
  for (Tensor& t : in)
    if (Type(t) == type) t = Widened(t);
  Tensors out = Contains(node.op, "CudnnRNN") ? Recurrent(node, in, outputs)
                                              : RunOnCpu(node.op, node.attrs, in, outputs);
  for (size_t i = 0; i < out.size(); ++i)
    if (Type(out[i]) == TF_FLOAT && (i == 0 || !node.attrs.count("U"))) out[i] = Cast(out[i], type);
  return out;
}

Tensors Results(Node node, Tensors in, int outputs) {
  UseCachedGraph(node, in);
  if (node.op == "_FusedBatchNormEx") return FusedBatchNorm(node, in);
  if (Contains(node.op, "_Fused")) return FusedContraction(node, in);
  if (Contains(node.op, "CudnnRNN")) return InFloat32(node, in, outputs);
  if (IsDilatedGradient(node)) return {DilatedGradient(node, in)};
  try {
    return RunOnCpu(node.op, node.attrs, in, outputs);
  } catch (const Error& error) {
    const int64_t type = node.Number("T");
    const bool has_no_kernel = error.code == TF_NOT_FOUND || Contains(error.message, "No registered");
    if (!has_no_kernel || (type != TF_HALF && type != TF_BFLOAT16)) throw;
    return InFloat32(node, in, outputs);
  }
}

Tensors EvaluateOnTensors(const Node& node, TF_OpKernelContext* ctx) {
  Tensors in;
  for (int i = 0; i < TF_NumInputs(ctx); ++i) in.push_back(Input(ctx, i));
  const Tensors out = Evaluate(node, in, TF_NumOutputs(ctx));
  if (node.op == "_ParallelConcatUpdate") CopyData(out[0].get(), in[0].get());  // Works in place.
  return out;
}

void SetOutput(TF_OpKernelContext* ctx, int index, const Tensor& value) {
  Status status;
  const Dims dims = Shape(value);
  const size_t bytes = Count(value) * TF_DataTypeSize(Type(value));
  const Tensor output =
      Own(TF_AllocateOutput(ctx, index, Type(value), dims.data(), dims.size(), bytes, status),
          TF_DeleteTensor);
  status.Check();
  CopyData(value.get(), output.get());
}

}  // namespace

void Trace(const string& op) {
  static const char* path = std::getenv("TFMETAL_COMPAT_SIM_TRACE");
  static const int fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
  if (fd < 0) return;
  const string line = op + "\n";  // One write, so that threads and processes do not interleave.
  [[maybe_unused]] const ssize_t written = write(fd, line.data(), line.size());
}

Tensor Input(TF_OpKernelContext* ctx, int index) {
  Status status;
  TF_Tensor* input = nullptr;
  TF_GetInput(ctx, index, &input, status);
  status.Check();
  return Own(input, TF_DeleteTensor);
}

Tensors Evaluate(const Node& node, const Tensors& in, int outputs) {
  if (IsChannelsFirst(node)) return {EvaluateChannelsFirst(node, in)};
  BeforeOp(node, in);
  Tensors out = Results(node, in, outputs);
  AfterOp(node, in, out);
  return out;
}

void* CreateKernel(TF_OpKernelConstruction* construction) {
  Status status;
  const auto def = Own(TF_OpKernelConstruction_GetNodeDef(construction, status), TF_DeleteBuffer);
  Node node({static_cast<const char*>(def->data), def->length});
  for (auto it = node.attrs.begin(); it != node.attrs.end();) {  // Drops placement hints etc.
    const bool foreign = it->first[0] == '_' && !Contains(it->first, "_simulator_");
    it = foreign ? node.attrs.erase(it) : std::next(it);
  }
  // The CPU context caches kernels by attributes. A unique attribute gives each random kernel a
  // generator of its own, so tf.random.set_seed() restarts it.
  static std::atomic<int64_t> instances{0};
  if (node.attrs.count("seed2")) node.attrs["_instance"] = IntAttr(++instances);
  return new Kernel{node, UsesVariables(node.op)};
}

void DestroyKernel(void* kernel) { delete static_cast<Kernel*>(kernel); }

void ComputeKernel(void* kernel, TF_OpKernelContext* ctx) {
  const auto& [node, uses_variables] = *static_cast<Kernel*>(kernel);
  Trace(node.op);
  try {
    const Tensors out = (uses_variables ? EvaluateOnVariables : EvaluateOnTensors)(node, ctx);
    for (size_t i = 0; i < out.size(); ++i) SetOutput(ctx, i, out[i]);
  } catch (const Error& error) {
    Status status;
    TF_SetStatus(status, error.code, error.message.c_str());
    TF_OpKernelContext_Failure(ctx, status);
  }
}

}  // namespace sim
