// Registers the kernels of Apple's plugin, with its types and its host-memory arguments.
// Any other op runs on the CPU by soft placement, unless it must run where its variable lives.
#include "kernels.h"
#include "tensorflow/c/ops.h"

namespace sim {
namespace {

struct Registration {
  const char* op;
  const char* host_memory;
  struct {
    const char* attr;
    TF_DataType type;
  } constraints[3];
};

constexpr Registration kRegistrations[] = {
#include "registrations.inc"  // Written by the build, from data/plugin-kernels.json.
};

void DefineFusedBatchMatMul() {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("_FusedBatchMatMulV2");
  for (const char* input : {"x: T", "y: T", "args: num_args * T"})
    TF_OpDefinitionBuilderAddInput(op, input);
  TF_OpDefinitionBuilderAddOutput(op, "output: T");
  for (const char* attr : {"T: {half, bfloat16, float}", "adj_x: bool = false",
                           "adj_y: bool = false", "num_args: int", "fused_ops: list(string) = []"})
    TF_OpDefinitionBuilderAddAttr(op, attr);
  TF_RegisterOpDefinition(op, Status());
}

void Register(const Registration& kernel) {
  if (UsesVariables(kernel.op) && !CanReachVariables()) return;
  TF_KernelBuilder* builder =
      TF_NewKernelBuilder(kernel.op, "GPU", CreateKernel, ComputeKernel, DestroyKernel);
  for (const auto& [attr, type] : kernel.constraints)
    if (attr) TF_KernelBuilder_TypeConstraint(builder, attr, type, Status());
  for (const string& name : Words(kernel.host_memory))
    TF_KernelBuilder_HostMemory(builder, name.c_str());
  TF_RegisterKernelBuilder(kernel.op, builder, Status());
}

}  // namespace
}  // namespace sim

void TF_InitKernel() {
  sim::DefineFusedBatchMatMul();
  for (const sim::Registration& kernel : sim::kRegistrations) sim::Register(kernel);
}
