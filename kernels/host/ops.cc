// Registers a TensorFlow op, named TfMetalCompat…, for each kernel of shaders/ops.def.

#include "stream.h"
#include "tensorflow/c/ops.h"
#include "tensors.h"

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
};

constexpr Format kFormats[] = {{TF_FLOAT, "float32"}, {TF_HALF, "float16"}, {TF_BFLOAT16, "bfloat16"}};

// One node of a graph.
struct Kernel {
  const Op& op;
  float alpha = 0;
  TF_Bool channels_first = false;
};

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
  const Tensor out = Output(context, 0, shape);
  if (params.count == 0) return;  // An empty tensor has no buffer.
  Submit(StreamOf(context),
         {std::string(kernel.op.name) + "_" + FormatOf(a).name,
          {TF_TensorData(a.get()), TF_TensorData(b.get()), TF_TensorData(out.get())},
          std::string(reinterpret_cast<const char*>(&params), sizeof params),
          (params.count - 1) / kElementsPerThread + 1});
}

void Compute(void* state, TF_OpKernelContext* context) {
  const Kernel& kernel = *static_cast<Kernel*>(state);
  Guard(kernel.op.name, context, TF_OpKernelContext_Failure, [&] { Run(kernel, context); });
}

void* Create(const Op& op, TF_OpKernelConstruction* construction) {
  std::unique_ptr<Kernel> kernel;
  Guard(op.name, construction, TF_OpKernelConstruction_Failure, [&] {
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
