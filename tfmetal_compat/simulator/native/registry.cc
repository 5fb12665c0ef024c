// Registers a kernel for each op of Apple's plugin, in the types that this TensorFlow's CPU has.
// Any other op runs on the CPU by soft placement, unless it must run where its variable lives.
#include "kernels.h"

namespace sim {
namespace {

using Types = std::set<int64_t>;
using Constraints = vector<std::pair<string, int64_t>>;

const Types kDeviceTypes = {TF_FLOAT, TF_HALF, TF_BFLOAT16, TF_INT32, TF_INT64, TF_BOOL};
const Names kFloat32Only = Words("ResourceApplyAdam ResourceApplyAdamWithAmsgrad");
// Inputs that describe the work; a GPU kernel reads them on the host.
const Names kHostInputs = Words(
    "alg axis begin concat_dim depth dimension dims end filter_sizes input_sizes k multiples "
    "num_segments orig_input_shape paddings perm reduction_indices shape size size_splits "
    "split_dim strides");

bool TakesIntegers(const string& op) {
  for (const char* part : {"Bias", "Conv", "MatMul", "Pool", "Relu", "Resize"})
    if (Contains(op, part)) return false;
  return true;
}

// The attribute that holds the type of the op's data; empty if it has none.
string DataTypeAttr(string_view op_def) {
  Names names;
  for (string_view attr : GetAll(op_def, 4)) names.emplace(Get(attr, 1));
  for (const char* name : {"dtype", "Tparams", "T", "Tidx", "SrcT"})
    if (names.count(name)) return name;
  return "";
}

// The values of `attr`, among the device's types, for which `device` has a kernel.
Types RegisteredTypes(string_view kernels, string_view device, const string& attr) {
  Types types;
  for (string_view kernel : GetAll(kernels, 1)) {
    if (Get(kernel, 2) != device || !Get(kernel, 5).empty()) continue;  // 5: a label.
    Dims allowed(kDeviceTypes.begin(), kDeviceTypes.end());
    for (string_view constraint : GetAll(kernel, 3))
      if (Get(constraint, 1) == attr) allowed = GetInts(Get(Get(constraint, 2), 1), 6);
    for (int64_t type : allowed)
      if (kDeviceTypes.count(type)) types.insert(type);
  }
  return types;
}

void Register(const string& op, string_view op_def, const Constraints& constraints, bool on_host) {
  Status status;
  TF_KernelBuilder* builder =
      TF_NewKernelBuilder(op.c_str(), "GPU", CreateKernel, ComputeKernel, DestroyKernel);
  for (const auto& [attr, type] : constraints)
    TF_KernelBuilder_TypeConstraint(builder, attr.c_str(), TF_DataType(type), status);
  for (const Field& field : Parse(op_def)) {
    if (field.number != 2 && field.number != 3) continue;  // Inputs and outputs.
    const string name(Get(field.payload, 1));
    if (on_host || (field.number == 2 && kHostInputs.count(name)))
      TF_KernelBuilder_HostMemory(builder, name.c_str());
  }
  TF_RegisterKernelBuilder(("Simulated" + op).c_str(), builder, status);
  status.Check();
}

void RegisterOp(const string& op) {
  const string op_def = OpDef(op), attr = DataTypeAttr(op_def);
  if (op_def.empty() || (UsesVariables(op) && !CanReachVariables())) return;
  if (attr.empty()) return Register(op, op_def, {}, false);

  const string computed_by = op == "_FusedMatMul"        ? "MatMul"
                             : op == "_FusedConv2D"      ? "Conv2D"
                             : op == "_FusedBatchNormEx" ? "FusedBatchNormV3"
                                                         : op;
  const auto buffer =
      Own(TF_GetRegisteredKernelsForOp(computed_by.c_str(), Status()), TF_DeleteBuffer);
  const string_view kernels(static_cast<const char*>(buffer->data), buffer->length);
  for (int64_t type : RegisteredTypes(kernels, "CPU", attr)) {
    if (!Allows(op_def, attr, type) || (!IsFloat(type) && !TakesIntegers(op))) continue;
    if (type != TF_FLOAT && kFloat32Only.count(op)) continue;
    if (op == "Cast") {
      for (int64_t to : kDeviceTypes) Register(op, op_def, {{attr, type}, {"DstT", to}}, false);
      continue;
    }
    // TensorFlow keeps int32 tensors on the host, and has kernels of its own for most of them.
    const bool on_host = type == TF_INT32 && !UsesVariables(op) && !Contains(op, "InTopK");
    if (on_host && RegisteredTypes(kernels, "DEFAULT", attr).count(type)) continue;
    Register(op, op_def, {{attr, type}}, on_host);
  }
}

}  // namespace
}  // namespace sim

// SIMULATED_OPS comes from the build, which reads data/plugin-ops.json.
void TF_InitKernel() {
  for (const std::string& op : sim::Words(SIMULATED_OPS)) sim::RegisterOp(op);
}
