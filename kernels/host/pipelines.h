// Compiles the shaders once for each GPU, and each kernel's pipeline when it is first used.
#pragma once

#include <string>
#include <vector>

#include "objc.h"

namespace compat {

// The MTLComputePipelineState of a kernel, which the cache owns. Needs an autorelease pool.
objc::Id Pipeline(objc::Id device, const std::string& kernel);

// Adds these kernels of a generated source to the cache.
void AddPipelines(objc::Id device, const std::string& source,
                  const std::vector<std::string>& kernels);

}  // namespace compat
