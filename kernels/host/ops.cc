// Registers a TensorFlow op, named TfMetalCompat…, for each kernel. It uses the C API alone.

#include <memory>
#include <string>
#include <vector>

#include "failure.h"
#include "stream.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

namespace compat {
namespace {

enum class Form { kUnary, kBinary, kBiased };

struct Op {
  const char* name;
  Form form;
};

constexpr Op kOps[] = {
#define ACTIVATION(name) {#name, Form::kUnary}, {"Bias" #name, Form::kBiased},
#define GRADIENT(name) {#name, Form::kBinary},
#include "../shaders/ops.def"
};

struct Format {
  TF_DataType type;
  const char* name;
  size_t bytes;
};

constexpr Format kFormats[] = {
    {TF_FLOAT, "float32", 4}, {TF_HALF, "float16", 2}, {TF_BFLOAT16, "bfloat16", 2}};

// One node of a graph.
struct Kernel {
  const Op& op;
  float alpha = 0;
  TF_Bool channels_first = false;
};

using Tensor = std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)>;
using Shape = std::vector<int64_t>;

// Runs `work`, and hands whatever it throws to `report` as a status.
template <typename Context, typename Work>
void Guard(const Op& op, Context* context, void (*report)(Context*, TF_Status*), Work work) {
  Failure failure{TF_INTERNAL, "an unexpected exception"};
  try {
    return work();
  } catch (const Failure& thrown) {
    failure = thrown;
  } catch (...) {
  }
  const Status status;
  TF_SetStatus(status, failure.code, (op.name + (": " + failure.message)).c_str());
  report(context, status);
}

Tensor Input(TF_OpKernelContext* context, int index) {
  const Status status;
  TF_Tensor* raw = nullptr;
  TF_GetInput(context, index, &raw, status);
  Tensor tensor(raw, TF_DeleteTensor);
  status.ThrowIfFailed();
  return tensor;
}

Shape ShapeOf(const Tensor& tensor) {
  Shape shape(TF_NumDims(tensor.get()));
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = TF_Dim(tensor.get(), axis);
  return shape;
}

uint64_t Count(const Shape& shape, size_t first_axis = 0) {
  uint64_t count = 1;
  for (size_t axis = first_axis; axis < shape.size(); ++axis) count *= shape[axis];
  return count;
}

std::string Describe(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ",") + std::to_string(size);
  return "[" + text + "]";
}

// Checks the shapes, since the shaders trust these numbers.
Params Plan(const Kernel& kernel, const Shape& a, const Shape& b) {
  const auto reject = [&](const char* rule) {
    return Failure{TF_INVALID_ARGUMENT, rule + (", but got " + Describe(a) + " and " + Describe(b))};
  };
  if (kernel.op.form != Form::kBiased) {
    if (Count(a) != Count(b)) throw reject("the inputs must be the same size");
    return {Count(a), 1, 1, kernel.alpha, 0};
  }
  if (a.size() < 2 || b.size() != 1) throw reject("the input must be at least 2-D and the bias 1-D");
  const size_t axis = kernel.channels_first ? 1 : a.size() - 1;
  if (a[axis] != b[0]) throw reject("there must be as many biases as channels");
  return {Count(a), Count(b), Count(a, axis + 1), kernel.alpha, 0};
}

const Format& FormatOf(const Tensor& tensor) {
  for (const Format& format : kFormats) {
    if (format.type == TF_TensorType(tensor.get())) return format;
  }
  throw Failure{TF_UNIMPLEMENTED, "there is no kernel for this type"};
}

void Run(const Kernel& kernel, TF_OpKernelContext* context) {
  const Tensor a = Input(context, 0);
  const Tensor b = Input(context, kernel.op.form == Form::kUnary ? 0 : 1);
  const Shape shape = ShapeOf(a);
  const Params params = Plan(kernel, shape, ShapeOf(b));
  const Format& format = FormatOf(a);

  const Status status;
  const Tensor out(TF_AllocateOutput(context, 0, format.type, shape.data(), shape.size(),
                                     params.count * format.bytes, status),
                   TF_DeleteTensor);
  status.ThrowIfFailed();
  if (params.count == 0) return;  // An empty tensor has no buffer.

  void* const stream = TF_GetStream(context, status);
  status.ThrowIfFailed();
  Submit(stream, {std::string(kernel.op.name) + "_" + format.name,
                  {TF_TensorData(a.get()), TF_TensorData(b.get()), TF_TensorData(out.get())},
                  params});
}

void Compute(void* state, TF_OpKernelContext* context) {
  const Kernel& kernel = *static_cast<Kernel*>(state);
  Guard(kernel.op, context, TF_OpKernelContext_Failure, [&] { Run(kernel, context); });
}

void* Create(const Op& op, TF_OpKernelConstruction* construction) {
  std::unique_ptr<Kernel> kernel;
  Guard(op, construction, TF_OpKernelConstruction_Failure, [&] {
    kernel.reset(new Kernel{op});
    const Status status;
    TF_OpKernelConstruction_GetAttrFloat(construction, "alpha", &kernel->alpha, status);
    status.ThrowIfFailed();
    if (op.form != Form::kBiased) return;
    TF_OpKernelConstruction_GetAttrBool(construction, "channels_first", &kernel->channels_first,
                                        status);
    status.ThrowIfFailed();
  });
  return kernel.release();
}

void Destroy(void* state) { delete static_cast<Kernel*>(state); }

void ShapeOfFirstInput(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle* const shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, status);
  if (TF_GetCode(status) == TF_OK) TF_ShapeInferenceContextSetOutput(context, 0, shape, status);
  TF_DeleteShapeHandle(shape);
}

// A failure here leaves the op or its kernel unknown, which TensorFlow reports at the first use.
void Register(const Op& op, void* (*create)(TF_OpKernelConstruction*)) {
  const std::string name = std::string("TfMetalCompat") + op.name;
  const Status status;
  TF_OpDefinitionBuilder* const definition = TF_NewOpDefinitionBuilder(name.c_str());
  TF_OpDefinitionBuilderAddInput(definition, "a: T");
  if (op.form != Form::kUnary) TF_OpDefinitionBuilderAddInput(definition, "b: T");
  TF_OpDefinitionBuilderAddOutput(definition, "out: T");
  TF_OpDefinitionBuilderAddAttr(definition, "T: {float, half, bfloat16}");
  TF_OpDefinitionBuilderAddAttr(definition, "alpha: float = 0.2");
  if (op.form == Form::kBiased) {
    TF_OpDefinitionBuilderAddAttr(definition, "channels_first: bool = false");
  }
  TF_OpDefinitionBuilderSetShapeInferenceFunction(definition, ShapeOfFirstInput);
  TF_RegisterOpDefinition(definition, status);
  TF_RegisterKernelBuilder(
      name.c_str(), TF_NewKernelBuilder(name.c_str(), "GPU", create, Compute, Destroy), status);
}

// The C API passes no user data to `create`, so each op needs a function of its own.
template <size_t... kIndices>
bool RegisterAll(std::index_sequence<kIndices...>) {
  (Register(kOps[kIndices], [](TF_OpKernelConstruction* c) { return Create(kOps[kIndices], c); }),
   ...);
  return true;
}

// tf.load_op_library collects the ops that are registered while the library loads.
[[maybe_unused]] const bool kRegistered = RegisterAll(std::make_index_sequence<std::size(kOps)>());

}  // namespace
}  // namespace compat
