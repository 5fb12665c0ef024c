// What the host and the shaders agree on. Both compile this file.
#pragma once

namespace compat {

enum {
  kPackBytes = 16,  // What a thread moves with one load or store.
  kElementsPerThread = 16,
  kThreadsPerGroup = 128,
  kMaxGroups = 1048576,  // Beyond this, each thread takes more elements.
};

struct Params {
  uint64_t count;     // Elements in the output.
  uint64_t channels;  // Elements in the bias.
  uint64_t run;       // Consecutive elements that share a bias: 1 when channels come last.
  float alpha;        // LeakyRelu's slope.
  uint32_t padding;
};

}  // namespace compat
