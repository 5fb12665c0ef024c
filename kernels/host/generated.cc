// The two ops behind generated kernels: one compiles their source, and the other runs one.
#include <algorithm>

#include "stream.h"
#include "tensorflow/c/ops.h"
#include "tensors.h"

namespace compat::generated {
namespace {

constexpr uint64_t kMostElements = INT32_MAX;

std::string TextAttr(TF_OpKernelConstruction* construction, const char* name) {
  const Status status;
  int32_t count = 0, size = 0;
  TF_OpKernelConstruction_GetAttrSize(construction, name, &count, &size, status);
  status.ThrowIfFailed();
  std::string text(size, '\0');
  TF_OpKernelConstruction_GetAttrString(construction, name, text.data(), size, status);
  status.ThrowIfFailed();
  return text;
}

std::vector<int64_t> NumbersAttr(TF_OpKernelConstruction* construction, const char* name) {
  const Status status;
  int32_t count = 0, size = 0;
  TF_OpKernelConstruction_GetAttrSize(construction, name, &count, &size, status);
  status.ThrowIfFailed();
  std::vector<int64_t> numbers(std::max(count, 0));
  if (count > 0) TF_OpKernelConstruction_GetAttrInt64List(construction, name, numbers.data(), count, status);
  status.ThrowIfFailed();
  return numbers;
}

struct Compile {
  static constexpr char kName[] = "TfMetalCompatCompile";

  explicit Compile(TF_OpKernelConstruction* construction)
      : source(TextAttr(construction, "source")) {
    // Not a string stream: macOS's own libc++ would have to export its tables.
    const std::string names = TextAttr(construction, "kernels");
    for (size_t start = 0, end; start < names.size(); start = end + 1) {
      end = std::min(names.find(' ', start), names.size());
      kernels.push_back(names.substr(start, end - start));
    }
  }

  void Run(TF_OpKernelContext* context) const { Prepare(StreamOf(context), source, kernels); }

  const std::string source;
  std::vector<std::string> kernels;
};

// The plan is three counted lists of counted shapes: those of the inputs and outputs, those whose
// products are the kernel's sizes, and those whose largest product is its work.
// A size of -n stands for axis n of the last input, which is empty and only there to carry sizes.
struct Fused {
  static constexpr char kName[] = "TfMetalCompatFused";

  explicit Fused(TF_OpKernelConstruction* construction)
      : kernel(TextAttr(construction, "kernel")), constants(NumbersAttr(construction, "constants")) {
    const std::vector<int64_t> plan = NumbersAttr(construction, "plan");
    size_t at = 0;
    for (std::vector<Shape>* shapes : {&tensors, &sizes, &work}) {
      shapes->resize(plan.at(at++));
      for (Shape& shape : *shapes) {
        for (int64_t rank = plan.at(at++); rank > 0; --rank) shape.push_back(plan.at(at++));
      }
    }
  }

  void Run(TF_OpKernelContext* context) const {
    const int inputs = TF_NumInputs(context) - 1;
    const Shape carried = ShapeOf(Input(context, inputs));
    const auto resolved = [&](Shape shape) {
      for (int64_t& size : shape) size = size < 0 ? carried.at(-size) : size;
      if (Count(shape) > kMostElements) throw Failure{TF_UNIMPLEMENTED, Describe(shape) + " is too large"};
      return shape;
    };
    std::vector<Tensor> held;
    uint64_t written = 0;
    for (int i = 0; i < inputs + TF_NumOutputs(context); ++i) {
      const Shape shape = resolved(tensors.at(i));
      held.push_back(i < inputs ? Input(context, i) : Output(context, i - inputs, shape));
      if (i >= inputs) written += Count(shape);
      if (Count(ShapeOf(held.back())) != Count(shape)) {  // The kernel trusts these numbers.
        throw Failure{TF_INVALID_ARGUMENT, "Incompatible shapes: " + Describe(ShapeOf(held.back())) +
                                               " vs. " + Describe(shape)};
      }
    }
    if (written == 0) return;

    Launch launch{kernel};
    for (Tensor& tensor : held) {
      if (Count(ShapeOf(tensor)) == 0) tensor = Unused(context);
      launch.buffers.push_back(TF_TensorData(tensor.get()));
    }
    std::vector<uint32_t> words;
    for (const Shape& factors : sizes) words.push_back(Count(resolved(factors)));
    words.insert(words.end(), constants.begin(), constants.end());
    launch.params.assign(reinterpret_cast<const char*>(words.data()), 4 * words.size());
    for (Shape factors : work) {
      for (int64_t& size : factors) size = size < 0 ? carried.at(-size) : size;
      launch.threads = std::max(launch.threads, Count(factors));
    }
    Submit(StreamOf(context), launch);
  }

  // An empty tensor has no buffer, yet Metal wants one for each parameter.
  static Tensor Unused(TF_OpKernelContext* context) {
    const Status status;
    const int64_t one = 1;
    TF_AllocatorAttributes on_device{TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE, 0};
    Tensor tensor(TF_AllocateTemp(context, TF_INT64, &one, 1, &on_device, status), TF_DeleteTensor);
    status.ThrowIfFailed();
    return tensor;
  }

  const std::string kernel;
  const std::vector<int64_t> constants;
  std::vector<Shape> tensors, sizes, work;
};

template <typename Op>
bool Register(TF_OpDefinitionBuilder* definition, std::initializer_list<const char*> attrs) {
  const Status status;
  for (const char* attr : attrs) TF_OpDefinitionBuilderAddAttr(definition, attr);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(definition, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(definition, status);
  const auto create = [](TF_OpKernelConstruction* construction) -> void* {
    Op* op = nullptr;
    Guard(Op::kName, construction, TF_OpKernelConstruction_Failure, [&] { op = new Op(construction); });
    return op;
  };
  const auto compute = [](void* op, TF_OpKernelContext* context) {
    Guard(Op::kName, context, TF_OpKernelContext_Failure, [&] { static_cast<Op*>(op)->Run(context); });
  };
  const auto destroy = [](void* op) { delete static_cast<Op*>(op); };
  TF_RegisterKernelBuilder(Op::kName, TF_NewKernelBuilder(Op::kName, "GPU", create, compute, destroy), status);
  return true;
}

[[maybe_unused]] const bool kRegistered = [] {
  TF_OpDefinitionBuilder* const compile = TF_NewOpDefinitionBuilder(Compile::kName);
  TF_OpDefinitionBuilderSetIsStateful(compile, true);
  TF_OpDefinitionBuilder* const fused = TF_NewOpDefinitionBuilder(Fused::kName);
  TF_OpDefinitionBuilderAddInput(fused, "inputs: Tin");
  TF_OpDefinitionBuilderAddInput(fused, "sizes: float");
  TF_OpDefinitionBuilderAddOutput(fused, "outputs: Tout");
  return Register<Compile>(compile, {"source: string", "kernels: string"}) &&
         Register<Fused>(fused, {"Tin: list(type) >= 0", "Tout: list(type)", "kernel: string",
                                 "plan: list(int)", "constants: list(int)"});
}();

}  // namespace
}  // namespace compat::generated
