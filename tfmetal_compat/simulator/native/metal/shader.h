// A kernel that ../../shaders.py has compiled for this CPU, and the way to run it.
#pragma once

#include "metal/objects.h"

namespace sim::metal {

// One buffer that a kernel takes. A list of them ends with the index -1.
struct Binding {
  int index;
  bool written;
  unsigned long least_bytes;
};

struct Shader {
  string name;
  const Binding* bindings = nullptr;
  void (*run)(void** buffers, unsigned threads) = nullptr;
};

struct Pipeline : Object {
  static constexpr unsigned long kMaxThreadsPerGroup = 1024;

  explicit Pipeline(Shader shader) : Object("MTLComputePipelineState", kCached), shader(shader) {}
  const void* Receive(Message& message) override;
  const Shader shader;
};

struct Memory {
  char* data = nullptr;
  size_t size = 0;
};

// The memory behind an MTLBuffer that TF_TensorData gave the host.
Memory BufferMemory(const void* buffer);

// Runs the shader on copies of its buffers that lie between guards.
void RunGuarded(const Shader& shader, const std::map<int, Memory>& buffers, unsigned threads);

}  // namespace sim::metal
