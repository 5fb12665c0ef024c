// Kernels whose first inputs are variables that live on the device.
#include <algorithm>

#include "faults.h"
#include "kernels.h"
#include "tensorflow/c/kernels_experimental.h"

// The Linux wheel of TensorFlow 2.19 does not export these.
#pragma weak TF_AssignVariable
#pragma weak TF_GetInputTensorFromVariable
#pragma weak TF_IsRefInput
#pragma weak TF_MaybeLockVariableInputMutexesInOrder
#pragma weak TF_OpKernelContext_ForwardRefInputToRefOutput
#pragma weak TF_ReleaseVariableInputLockHolder

namespace sim {
namespace {

void CopyOnDevice(TF_OpKernelContext*, TF_Tensor* from, TF_Tensor* to) { CopyData(from, to); }

bool IsRef(TF_OpKernelContext* ctx, int index) { return TF_IsRefInput(ctx, index, Status()); }

// The op's inputs, each variable replaced by its storage, which is locked and safe to write.
struct LockedInputs {
  Tensors values;
  vector<int> variables;
  std::shared_ptr<TF_VariableInputLockHolder> lock;

  explicit LockedInputs(TF_OpKernelContext* ctx) {
    for (int i = 0; i < TF_NumInputs(ctx); ++i) {
      values.push_back(IsRef(ctx, i) ? nullptr : Input(ctx, i));
      if (!values[i] || Type(values[i]) == TF_RESOURCE) variables.push_back(i);
    }
    Status status;
    TF_VariableInputLockHolder* holder = nullptr;
    TF_MaybeLockVariableInputMutexesInOrder(ctx, /*do_lock=*/true, /*sparse=*/false,
                                            variables.data(), variables.size(), CopyOnDevice,
                                            &holder, status);
    lock = Own(holder, TF_ReleaseVariableInputLockHolder);
    status.Check();
    for (int i : variables) {
      TF_Tensor* storage = nullptr;
      TF_GetInputTensorFromVariable(ctx, i, /*lock_held=*/true, /*isVariantType=*/false,
                                    /*sparse=*/false, CopyOnDevice, &storage, status);
      status.Check();
      values[i] = Own(storage, TF_DeleteTensor);
    }
  }
};

// Faults spoil the first variable, as they would an output.
void Store(const Node& node, const Tensors& in, const Tensor& updated) {
  Tensors spoilt = {updated};
  AfterOp(node, in, spoilt);
  if (spoilt[0] != in[0]) CopyData(spoilt[0].get(), in[0].get());
}

void Assign(const Node& node, TF_OpKernelContext* ctx) {
  const Tensors value = {Input(ctx, 1)};
  BeforeOp(node, value);
  Status status;
  TF_AssignVariable(ctx, 0, 1, node.Number("validate_shape"), CopyOnDevice, status);
  status.Check();
  Tensors spoilt = value;
  AfterOp(node, value, spoilt);
  if (spoilt != value) CopyData(spoilt[0].get(), LockedInputs(ctx).values[0].get());
}

void AddOrSubtract(const Node& node, const Tensors& in) {
  if (Shape(in[0]) != Shape(in[1]))
    throw Error{TF_INVALID_ARGUMENT,
                "Cannot update a variable using a Tensor of another shape, shapes must be equal."};
  Store(node, in, Cpu(node.op == "AssignAddVariableOp" ? "AddV2" : "Sub", in));
}

Tensors Gather(const Node& node, const Tensors& in) {
  const int64_t batch_dims = node.Number("batch_dims");
  const Tensor axis = Int32Scalar(batch_dims < 0 ? batch_dims + Rank(in[1]) : batch_dims);
  Tensors out = {Cpu("GatherV2", {in[0], in[1], axis}, {{"batch_dims", IntAttr(batch_dims)}})};
  AfterOp(node, in, out);
  return out;
}

// Mirrors each variable in a throw-away CPU variable, runs `op` on those, and copies them back.
Tensors OnMirrors(const Node& node, const string& op, const LockedInputs& in, int outputs) {
  // TensorFlow's reserved name for "private, freed with its last handle".
  const string anonymous = StringAttr("cd2c89b7-88b7-44c8-ad83-06c2a9158347");
  const string unknown_shape = Bytes(7, Int(3, 1));
  const string dtype = TypeAttr(Type(in.values[0]));
  Tensors mirrored = in.values;
  for (int i : in.variables) {
    mirrored[i] = Cpu("VarHandleOp", {},
                      {{"dtype", dtype}, {"shape", unknown_shape}, {"shared_name", anonymous}});
    RunOnCpu("AssignVariableOp", {}, {mirrored[i], in.values[i]}, 0);
  }
  const Tensors out = RunOnCpu(op, node.attrs, mirrored, outputs);
  for (int i : in.variables) {
    const Tensor updated = Cpu("ReadVariableOp", {mirrored[i]}, {{"dtype", dtype}});
    if (i == 0)
      Store(node, in.values, updated);
    else
      CopyData(updated.get(), in.values[i].get());
  }
  return out;
}

}  // namespace

bool CanReachVariables() { return TF_GetInputTensorFromVariable != nullptr; }

bool UsesVariables(const string& op) {
  if (op == "ScatterNd" || op == "ScatterNdNonAliasingAdd") return false;
  for (const char* prefix : {"Apply", "Assign", "Resource", "Rng", "ScatterNd"})
    if (op.rfind(prefix, 0) == 0) return true;
  return false;
}

Tensors EvaluateOnVariables(const Node& node, TF_OpKernelContext* ctx) {
  if (node.op == "AssignVariableOp") {
    Assign(node, ctx);
    return {};
  }
  const LockedInputs in(ctx);
  BeforeOp(node, in.values);
  if (node.op == "ResourceGather") return Gather(node, in.values);
  if (UpdateInPlace(node, in.values)) {
    Store(node, in.values, in.values[0]);
    return {};
  }
  if (Contains(node.op, "VariableOp")) {
    AddOrSubtract(node, in.values);
    return {};
  }
  if (node.op == "RngReadAndSkip" && Fault("generator_stale")) {
    const Tensor stale = Clone(OnMirrors(node, node.op, in, 1)[0]);
    std::fill_n(Data<char>(stale), Count(stale) * sizeof(int64_t), 0x7b);
    return {stale};
  }
  if (!IsRef(ctx, 0)) return OnMirrors(node, node.op, in, TF_NumOutputs(ctx));
  OnMirrors(node, "Resource" + node.op, in, 0);  // TensorFlow 1's variables.
  TF_OpKernelContext_ForwardRefInputToRefOutput(ctx, 0, 0);
  return {};
}

}  // namespace sim
