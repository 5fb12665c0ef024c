// What the device computes. Every kernel ends in TensorFlow's CPU kernels, plus any fault.
#pragma once

#include "cpu.h"
#include "tensorflow/c/kernels.h"

namespace sim {

// The three callbacks of every kernel (kernels.cc).
void* CreateKernel(TF_OpKernelConstruction* construction);
void ComputeKernel(void* kernel, TF_OpKernelContext* ctx);
void DestroyKernel(void* kernel);

// One op on plain tensors, faults included. Fused ops call it for each of their parts.
Tensors Evaluate(const Node& node, const Tensors& in, int outputs);

// What a GPU can do and the CPU's kernels cannot (images.cc).
bool IsChannelsFirst(const Node& node);
Tensor EvaluateChannelsFirst(Node node, Tensors in);
bool IsDilatedGradient(const Node& node);
Tensor DilatedGradient(Node node, Tensors in);

// The CudnnRNN ops and their gradients (recurrent.cc).
Tensors Recurrent(const Node& node, const Tensors& in, int outputs);

// The fused products and _FusedBatchNormEx (fused.cc).
Tensors FusedContraction(const Node& node, const Tensors& in);
Tensors FusedBatchNorm(const Node& node, const Tensors& in);
// The graph pass marks a node that it has fused across a barrier.
constexpr char kPastBarrierAttr[] = "_simulator_past_barrier";

// Ops whose inputs are variables (variables.cc).
bool CanReachVariables();
bool UsesVariables(const string& op);
Tensors EvaluateOnVariables(const Node& node, TF_OpKernelContext* ctx);
// Does the update and returns true, if it is one of the common ones (updates.cc).
bool UpdateInPlace(const Node& node, const Tensors& in);

// Notes a launch in the file named by TFMETAL_COMPAT_SIM_TRACE.
void Trace(const string& op);
Tensor Input(TF_OpKernelContext* ctx, int index);

}  // namespace sim
