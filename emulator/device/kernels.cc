// Registers Apple's kernels, each as a proxy for a kernel object in the emulator process.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <mutex>

#include "channel.h"
#include "cpu_model.h"
#include "tensorflow/c/ops.h"

namespace apple {
namespace {

struct Kernel {
  int64_t id;
  string op;
  Attrs attrs;
};

void Trace(const string& op, const char* route) {
  static const char* path = std::getenv("TFMETAL_COMPAT_SIM_TRACE");
  static const int fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
  if (fd < 0) return;
  const string line = op + route + "\n";  // One write, so that writers do not interleave.
  [[maybe_unused]] const ssize_t written = write(fd, line.data(), line.size());
}

string OpDefinition(const string& op) {
  static TF_Graph* const graph = TF_NewGraph();
  Status status;
  const auto definition = Own(TF_NewBuffer(), TF_DeleteBuffer);
  TF_GraphGetOpDef(graph, op.c_str(), definition.get(), status);
  status.Check();
  return string(Contents(definition.get()));
}

void* Create(TF_OpKernelConstruction* construction) {
  try {
    Status status;
    const auto def = Own(TF_OpKernelConstruction_GetNodeDef(construction, status), TF_DeleteBuffer);
    status.Check();
    const string_view node = Contents(def.get());
    Message parts = Ask(Message().Add("parse").Add(node));  // There is no protobuf on this side.
    auto kernel = std::make_unique<Kernel>();
    kernel->op = parts.Text();
    for (int64_t n = parts.Number(); n--;) {
      const string name(parts.Text());
      kernel->attrs[name] = parts.Text();
    }
    kernel->id = Ask(Message().Add("create").Add(node).Add(OpDefinition(kernel->op))).Number();
    return kernel.release();
  } catch (const Error& error) {
    TF_OpKernelConstruction_Failure(construction, Status(error));
    return nullptr;
  }
}

void Destroy(void* pointer) {
  const std::unique_ptr<Kernel> kernel(static_cast<Kernel*>(pointer));
  if (kernel) Ask(Message().Add("destroy").Add(kernel->id));
}

Message LaunchRequest(const Kernel& kernel, const Inputs& in) {
  Message request;
  request.Add("launch").Add(kernel.id);
  for (const Tensor& value : in.values) {
    const TF_DataType type = TF_TensorType(value.get());
    request.Add(type).Add(TF_NumDims(value.get()));
    for (int64_t size : Shape(value)) request.Add(size);
    request.Add(type == TF_RESOURCE ? "" : Contents(value.get()));
  }
  return request;
}

// Repeats on TensorFlow's tensors what Apple's code did to their copies.
void ApplyEffects(Message reply, const Inputs& in, TF_OpKernelContext* ctx) {
  for (string_view effect; (effect = reply.Text()) != "end";) {
    const int64_t number = reply.Number();
    if (effect == "assign") AssignVariable(ctx, /*validate_shape=*/number);
    if (effect == "forward" && in.references) ForwardReference(ctx);
    if (effect == "input") Overwrite(in.values[number].get(), reply.Text());
    if (effect == "output") {
      vector<int64_t> dims(reply.Number());
      for (int64_t& size : dims) size = reply.Number();
      SetOutput(ctx, number, dims, reply.Text());
    }
  }
}

void Compute(void* pointer, TF_OpKernelContext* ctx) {
  const Kernel& kernel = *static_cast<Kernel*>(pointer);
  // One launch at a time, as on Apple's serial queue: two may write to the same tensor.
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  const char* route = "";
  try {
    const Inputs in(ctx, /*open_variables=*/kernel.op != "AssignVariableOp");
    try {
      ApplyEffects(Ask(LaunchRequest(kernel, in)), in, ctx);
    } catch (Unmodelled) {
      route = " cpu-model";
      RunCpuModel(kernel.op, kernel.attrs, in, ctx);
    }
  } catch (const Error& error) {
    TF_OpKernelContext_Failure(ctx, Status(error));
  }
  Trace(kernel.op, route);
}

void DefineOp(Message& registry) {
  TF_OpDefinitionBuilder* builder = TF_NewOpDefinitionBuilder(string(registry.Text()).c_str());
  for (auto add : {TF_OpDefinitionBuilderAddInput, TF_OpDefinitionBuilderAddOutput,
                   TF_OpDefinitionBuilderAddAttr})
    for (int64_t n = registry.Number(); n--;) add(builder, string(registry.Text()).c_str());
  TF_RegisterOpDefinition(builder, Status());
}

void RegisterKernel(Message& registry) {
  const string op(registry.Text());
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op.c_str(), "GPU", Create, Compute, Destroy);
  for (int64_t n = registry.Number(); n--;) {
    const string attr(registry.Text());
    const auto type = TF_DataType(registry.Number());
    TF_KernelBuilder_TypeConstraint(builder, attr.c_str(), type, Status());
  }
  for (int64_t n = registry.Number(); n--;)
    TF_KernelBuilder_HostMemory(builder, string(registry.Text()).c_str());
  TF_RegisterKernelBuilder(op.c_str(), builder, Status());
}

}  // namespace
}  // namespace apple

// launcher.py has recorded what Apple's TF_InitKernel does, so importing TensorFlow starts no emulator.
void TF_InitKernel() {
  using namespace apple;
  Dl_info library;
  dladdr(reinterpret_cast<void*>(RegisterKernel), &library);
  const string path = library.dli_fname;
  std::ifstream file(path.substr(0, path.rfind('/')) + "/../registry");
  if (!file) Die("emulator: no registry beside " + path);
  Message registry(string(std::istreambuf_iterator<char>(file), {}));
  for (int64_t n = registry.Number(); n--;) DefineOp(registry);
  for (int64_t n = registry.Number(); n--;) RegisterKernel(registry);
}
