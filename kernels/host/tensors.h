// Tensors and errors, as the ops of this library meet them in TensorFlow's C API.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "failure.h"
#include "tensorflow/c/kernels.h"

namespace compat {

using Tensor = std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)>;
using Shape = std::vector<int64_t>;

// Runs `work`, and hands whatever it throws to `report` as a status.
template <typename Context, typename Work>
void Guard(const char* op, Context* context, void (*report)(Context*, TF_Status*), Work work) {
  Failure failure{TF_INTERNAL, "an unexpected exception"};
  try {
    return work();
  } catch (const Failure& thrown) {
    failure = thrown;
  } catch (...) {
  }
  const Status status;
  TF_SetStatus(status, failure.code, (op + (": " + failure.message)).c_str());
  report(context, status);
}

inline Tensor Input(TF_OpKernelContext* context, int index) {
  const Status status;
  TF_Tensor* raw = nullptr;
  TF_GetInput(context, index, &raw, status);
  Tensor tensor(raw, TF_DeleteTensor);
  status.ThrowIfFailed();
  return tensor;
}

inline Shape ShapeOf(const Tensor& tensor) {
  Shape shape(TF_NumDims(tensor.get()));
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = TF_Dim(tensor.get(), axis);
  return shape;
}

inline uint64_t Count(const Shape& shape, size_t first_axis = 0) {
  uint64_t count = 1;
  for (size_t axis = first_axis; axis < shape.size(); ++axis) count *= shape[axis];
  return count;
}

inline std::string Describe(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ",") + std::to_string(size);
  return "[" + text + "]";
}

inline Tensor Output(TF_OpKernelContext* context, int index, const Shape& shape) {
  const Status status;
  const TF_DataType type = TF_ExpectedOutputDataType(context, index);
  Tensor tensor(TF_AllocateOutput(context, index, type, shape.data(), shape.size(),
                                  Count(shape) * TF_DataTypeSize(type), status),
                TF_DeleteTensor);
  status.ThrowIfFailed();
  return tensor;
}

inline void* StreamOf(TF_OpKernelContext* context) {
  const Status status;
  void* const stream = TF_GetStream(context, status);
  status.ThrowIfFailed();
  return stream;
}

}  // namespace compat
