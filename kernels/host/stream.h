// Runs a kernel on the stream of Apple's plugin.
#pragma once

#include <stdint.h>

#include <array>
#include <string>

#include "../shaders/launch.h"

namespace compat {

struct Launch {
  std::string kernel;
  std::array<void*, 3> buffers;  // Two inputs and the output: MTLBuffer objects, not addresses.
  Params params;
};

// Encodes and commits the work, without waiting for it. Throws a Failure, before any message is
// sent, if the stream is not Apple's.
void Submit(void* stream, const Launch& launch);

}  // namespace compat
