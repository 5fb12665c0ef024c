// Runs a kernel on the stream of Apple's plugin.
#pragma once

#include <stdint.h>

#include <string>
#include <vector>

#include "../shaders/launch.h"

namespace compat {

struct Launch {
  std::string kernel;
  std::vector<void*> buffers = {};  // MTLBuffer objects, not addresses.
  std::string params = {};          // Bound after them.
  uint64_t threads = 1;             // A kernel is right with any number.
};

// Encodes and commits the work, without waiting for it. Throws a Failure, before any message is
// sent, if the stream is not Apple's.
void Submit(void* stream, const Launch& launch);

// Compiles source for the stream's GPU, so that these kernels of it can be launched.
void Prepare(void* stream, const std::string& source, const std::vector<std::string>& kernels);

}  // namespace compat
