// MetalStreamWrapper, its command buffer and its encoder. Work runs when it is committed.
#include <utility>

#include "faults.h"
#include "kernels.h"
#include "metal/shader.h"

namespace sim::metal {
namespace {

constexpr char kOpPrefix[] = "TfMetalCompat";
constexpr size_t kMaxInlineBytes = 4096;

struct MTLSize {
  unsigned long width, height, depth;
};

struct Command {
  Shader shader;
  std::map<int, Memory> buffers;
  std::map<int, string> inline_bytes;
  unsigned threads = 0;
};

// A view of what a kernel named like "Relu_float32" has written; empty for other names.
Tensors OutputOf(const Command& command) {
  const string& name = command.shader.name;
  const TF_DataType type = Contains(name, "_float32")    ? TF_FLOAT
                           : Contains(name, "_bfloat16") ? TF_BFLOAT16
                                                         : TF_HALF;
  for (const Binding* binding = command.shader.bindings; binding->index >= 0; ++binding) {
    if (!binding->written || !Contains(name, "float")) continue;
    const Memory& memory = command.buffers.at(binding->index);
    const int64_t count = memory.size / TF_DataTypeSize(type);
    const auto keep = [](void*, size_t, void*) {};
    return {Own(TF_NewTensor(type, &count, 1, memory.data, memory.size, keep, nullptr),
                TF_DeleteTensor)};
  }
  return {};
}

// A fault can name the one op, or all of them by their prefix.
void Execute(Command& command) {
  Node all, one;
  all.op = kOpPrefix;
  one.op = kOpPrefix + command.shader.name.substr(0, command.shader.name.find('_'));
  Trace(one.op);
  for (const Node* node : {&all, &one}) BeforeOp(*node, {});
  for (auto& [index, bytes] : command.inline_bytes)
    command.buffers[index] = {bytes.data(), bytes.size()};
  RunGuarded(command.shader, command.buffers, command.threads);

  const Tensors right = OutputOf(command);
  Tensors spoilt = right;
  for (const Node* node : {&all, &one}) AfterOp(*node, {}, spoilt);
  if (spoilt != right) CopyData(spoilt[0].get(), right[0].get());
}

struct CommandBuffer : Object {
  CommandBuffer() : Object("MTLCommandBuffer", kStatic) {}
  const void* Receive(Message& message) override;

  bool encoding = false;
  vector<Command> commands;
};

struct Encoder : Object {
  explicit Encoder(CommandBuffer& owner) : Object("MTLComputeCommandEncoder"), owner(&owner) {}

  const void* Receive(Message& message) override {
    RequireQueue(message.selector);
    if (!owner) Breach(string(message.selector) + " after endEncoding");
    if (message.selector == "setComputePipelineState:") {
      state.shader = NextObject<Pipeline>(message).shader;
    } else if (message.selector == "setBuffer:offset:atIndex:") {
      const Memory memory = BufferMemory(message.Next<void*>());
      if (message.Next<unsigned long>() != 0) Breach("a tensor's buffer bound at an offset");
      state.buffers[message.Next<unsigned long>()] = memory;
    } else if (message.selector == "setBytes:length:atIndex:") {
      const char* bytes = message.Next<const char*>();
      const size_t length = message.Next<size_t>();
      if (length > kMaxInlineBytes) Breach("setBytes with over 4 KB");
      state.inline_bytes[message.Next<unsigned long>()].assign(bytes, length);
    } else if (message.selector == "dispatchThreadgroups:threadsPerThreadgroup:") {
      const MTLSize groups = message.Next<MTLSize>();
      Dispatch(groups, message.Next<MTLSize>());
    } else if (message.selector == "endEncoding") {
      std::exchange(owner, nullptr)->encoding = false;
    } else {
      return Object::Receive(message);
    }
    return nullptr;
  }

  void Dispatch(MTLSize groups, MTLSize group) {
    if (!state.shader.run) Breach("a dispatch with no pipeline");
    const bool flat = groups.height * groups.depth * group.height * group.depth == 1;
    if (!flat || !groups.width || !group.width || group.width > Pipeline::kMaxThreadsPerGroup ||
        groups.width > UINT32_MAX / group.width)
      Breach("a grid that is empty, too large or not one-dimensional");
    state.threads = groups.width * group.width;
    owner->commands.push_back(state);
  }

  CommandBuffer* owner;
  Command state;
};

const void* CommandBuffer::Receive(Message& message) {
  RequireQueue(message.selector);
  if (message.selector == "device") return &Device();
  if (message.selector != "computeCommandEncoder") return Object::Receive(message);
  if (std::exchange(encoding, true)) Breach("an open encoder, and a second one");
  return (new Encoder(*this))->Autorelease();
}

struct StreamWrapper : Object {
  StreamWrapper() : Object("MetalStreamWrapper", kStatic) {}

  const void* Receive(Message& message) override {
    if (message.selector == "queue") return &Queue();
    RequireQueue(message.selector);
    if (message.selector == "currentCommandBuffer")
      return current ? current : current = new CommandBuffer;
    if (message.selector != "commit" && message.selector != "commitAndWait")
      return Object::Receive(message);
    for (Command& command : Retire()) Execute(command);
    return nullptr;
  }

  // Ends the command buffer's life, so that a host that has kept it is caught.
  vector<Command> Retire() {
    if (!current) return {};
    if (current->encoding) Breach("an open encoder");
    vector<Command> commands = std::move(current->commands);
    std::exchange(current, nullptr)->Release();
    return commands;
  }

  CommandBuffer* current = nullptr;
};

}  // namespace

Object& Stream() {
  static Object& stream = *new StreamWrapper;
  return stream;
}

void CheckStreamIsIdle() {
  if (!static_cast<StreamWrapper&>(Stream()).Retire().empty()) Breach("work was never committed");
}

}  // namespace sim::metal
