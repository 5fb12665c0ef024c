// Tensors, errors, and the way to run one of TensorFlow's own CPU kernels.
#pragma once

#include <memory>

#include "tensorflow/c/c_api.h"
#include "wire.h"

namespace sim {

template <class T>
std::shared_ptr<T> Own(T* pointer, void (*destroy)(T*)) {
  return pointer ? std::shared_ptr<T>(pointer, destroy) : nullptr;
}

struct Error {
  TF_Code code;
  string message;
};

// A TF_Status that turns failure into an Error; a kernel's entry point turns it back.
class Status {
 public:
  Status() = default;
  Status(const Status&) = delete;
  ~Status() { TF_DeleteStatus(raw_); }
  operator TF_Status*() const { return raw_; }
  void Check() const;

 private:
  TF_Status* const raw_ = TF_NewStatus();
};

using Tensor = std::shared_ptr<TF_Tensor>;
using Tensors = vector<Tensor>;
using Dims = vector<int64_t>;

template <class T>
T* Data(const Tensor& t) { return static_cast<T*>(TF_TensorData(t.get())); }
inline TF_DataType Type(const Tensor& t) { return TF_TensorType(t.get()); }
inline int64_t Count(const Tensor& t) { return TF_TensorElementCount(t.get()); }
inline int Rank(const Tensor& t) { return TF_NumDims(t.get()); }
inline bool IsFloat(int type) { return type == TF_FLOAT || type == TF_HALF || type == TF_BFLOAT16; }
Dims Shape(const Tensor& t);

Tensor Zeros(TF_DataType type, const Dims& dims);
Tensor Int32Vector(const Dims& values);
Tensor Int32Scalar(int32_t value);
Tensor Clone(const Tensor& t);
Tensor Cast(const Tensor& t, TF_DataType type);
Tensor Widened(const Tensor& t);  // A float32 copy.
void CopyData(TF_Tensor* from, TF_Tensor* to);

// The serialized OpDef; empty if this TensorFlow has no such op.
string OpDef(const string& op);

// Outputs may share memory with inputs: clone one before changing it.
Tensors RunOnCpu(const string& op, const Attrs& attrs, const Tensors& inputs, int outputs);
Tensor Cpu(const string& op, const Tensors& inputs, const Attrs& attrs = {});

}  // namespace sim
