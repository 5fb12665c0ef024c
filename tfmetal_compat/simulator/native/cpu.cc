#include "cpu.h"

#include <cstring>

#include "tensorflow/c/eager/c_api.h"
#include "tensorflow/c/eager/c_api_experimental.h"

namespace sim {
namespace {

// A second eager context that sees no GPU. Never destroyed: kernels may still be running while
// the process exits.
TFE_Context* CpuContext() {
  static TFE_Context* const context = [] {
    Status status;
    const string config = Bytes(1, Bytes(1, "GPU") + Int(2, 0));  // device_count
    auto options = Own(TFE_NewContextOptions(), TFE_DeleteContextOptions);
    TFE_ContextOptionsSetConfig(options.get(), config.data(), config.size(), status);
    TFE_Context* created = TFE_NewContext(options.get(), status);
    status.Check();
    return created;
  }();
  return context;
}

}  // namespace

void Status::Check() const {
  if (TF_GetCode(raw_) != TF_OK) throw Error{TF_GetCode(raw_), TF_Message(raw_)};
}

Dims Shape(const Tensor& t) {
  Dims dims(Rank(t));
  for (size_t d = 0; d < dims.size(); ++d) dims[d] = TF_Dim(t.get(), d);
  return dims;
}

Tensor Zeros(TF_DataType type, const Dims& dims) {
  size_t bytes = TF_DataTypeSize(type);
  for (int64_t dim : dims) bytes *= dim;
  Tensor t = Own(TF_AllocateTensor(type, dims.data(), dims.size(), bytes), TF_DeleteTensor);
  if (bytes) std::memset(Data<char>(t), 0, bytes);
  return t;
}

Tensor Int32Vector(const Dims& values) {
  Tensor t = Zeros(TF_INT32, {int64_t(values.size())});
  for (size_t i = 0; i < values.size(); ++i) Data<int32_t>(t)[i] = values[i];
  return t;
}

Tensor Int32Scalar(int32_t value) {
  Tensor t = Zeros(TF_INT32, {});
  *Data<int32_t>(t) = value;
  return t;
}

Tensor Clone(const Tensor& t) {
  Tensor copy = Zeros(Type(t), Shape(t));
  CopyData(t.get(), copy.get());
  return copy;
}

Tensor Cast(const Tensor& t, TF_DataType type) {
  return Type(t) == type ? t : Cpu("Cast", {t}, {{"DstT", TypeAttr(type)}});
}

Tensor Widened(const Tensor& t) { return Type(t) == TF_FLOAT ? Clone(t) : Cast(t, TF_FLOAT); }

void CopyData(TF_Tensor* from, TF_Tensor* to) {
  const size_t size = TF_TensorElementCount(from) * TF_DataTypeSize(TF_TensorType(from));
  if (size) std::memmove(TF_TensorData(to), TF_TensorData(from), size);
}

string OpDef(const string& op) {
  static TF_Graph* const graph = TF_NewGraph();
  Status status;
  const auto def = Own(TF_NewBuffer(), TF_DeleteBuffer);
  TF_GraphGetOpDef(graph, op.c_str(), def.get(), status);
  return def->data ? string(static_cast<const char*>(def->data), def->length) : "";
}

Tensors RunOnCpu(const string& name, const Attrs& attrs, const Tensors& inputs, int count) {
  Status status;
  const auto op = Own(TFE_NewOp(CpuContext(), name.c_str(), status), TFE_DeleteOp);
  status.Check();
  // Naming the device spares a search of the kernel registry.
  TFE_OpSetDevice(op.get(), "/job:localhost/replica:0/task:0/device:CPU:0", status);
  for (const auto& [key, value] : attrs) {
    TFE_OpSetAttrValueProto(op.get(), key.c_str(), value.data(), value.size(), status);
    status.Check();
  }
  for (const Tensor& input : inputs) {  // Shares the buffer; nothing is copied.
    const auto handle = Own(TFE_NewTensorHandle(input.get(), status), TFE_DeleteTensorHandle);
    status.Check();
    TFE_OpAddInput(op.get(), handle.get(), status);
    status.Check();
  }
  vector<TFE_TensorHandle*> handles(count);
  TFE_Execute(op.get(), handles.data(), &count, status);
  status.Check();
  Tensors outputs;
  for (TFE_TensorHandle* handle : handles) {
    outputs.push_back(Own(TFE_TensorHandleResolve(handle, status), TF_DeleteTensor));
    TFE_DeleteTensorHandle(handle);
    status.Check();
  }
  return outputs;
}

Tensor Cpu(const string& op, const Tensors& inputs, const Attrs& attrs) {
  return RunOnCpu(op, attrs, inputs, 1)[0];
}

}  // namespace sim
