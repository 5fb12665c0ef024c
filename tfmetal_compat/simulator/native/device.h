// The device's memory, streams and events.
#pragma once

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

namespace sim {

// Converts to any callback that returns void.
constexpr auto kNothing = [](auto...) {};

void CreateStreamExecutor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*);

}  // namespace sim
