#include "pipelines.h"

#include <map>
#include <mutex>

#include "failure.h"

namespace compat {
namespace {

using objc::Id;
using objc::Owned;
using objc::Send;

// Written by the build, from shaders/.
const char kShaderText[] =
#include "shader_text.inc"
    ;

// The default follows the SDK that Python was linked with. 2.4 came with macOS 12.
constexpr unsigned long kLanguageVersion = 2 << 16 | 4;
constexpr long kMathModeSafe = 0;
constexpr long kFloatingPointFunctionsPrecise = 1;

Id String(const char* text) {
  return Send(objc::runtime().get_class("NSString"), "stringWithUTF8String:", text);
}

Owned Require(Id object, const std::string& job, Id error = nullptr) {
  if (object) return Owned(object);
  const char* reason =
      error ? Send<const char*>(Send(error, "localizedDescription"), "UTF8String") : nullptr;
  throw Failure{TF_INTERNAL, "Metal could not " + job + ": " + (reason ? reason : "no reason given")};
}

Owned PreciseMath() {
  const Id type = objc::runtime().get_class("MTLCompileOptions");
  Owned options = Require(Send(Send(type, "alloc"), "init"), "make compile options");
  Send<void>(options.get(), "setLanguageVersion:", kLanguageVersion);
  Send<void>(options.get(), "setFastMathEnabled:", false);
  if (objc::RespondsTo(options.get(), "setMathMode:")) {  // From macOS 15.
    Send<void>(options.get(), "setMathMode:", kMathModeSafe);
    Send<void>(options.get(), "setMathFloatingPointFunctions:", kFloatingPointFunctionsPrecise);
  }
  return options;
}

Owned NewLibrary(Id device, const char* source) {
  Id error = nullptr;
  const Owned options = PreciseMath();
  const Id library = Send(device, "newLibraryWithSource:options:error:", String(source),
                          options.get(), &error);
  return Require(library, "compile the shaders", error);
}

Owned NewPipeline(Id device, Id library, const std::string& kernel) {
  const Owned function =
      Require(Send(library, "newFunctionWithName:", String(kernel.c_str())), "find " + kernel);
  Id error = nullptr;
  const Id pipeline =
      Send(device, "newComputePipelineStateWithFunction:error:", function.get(), &error);
  return Require(pipeline, "make a pipeline for " + kernel, error);
}

struct Compiled {
  Owned library;
  std::map<std::string, Owned> pipelines;
};

// Never destroyed: TensorFlow's threads may still run kernels while the process exits.
std::mutex& mutex = *new std::mutex;
std::map<Id, Compiled>& by_device = *new std::map<Id, Compiled>;

}  // namespace

Id Pipeline(Id device, const std::string& kernel) {
  const std::lock_guard<std::mutex> lock(mutex);
  Compiled& compiled = by_device[device];
  Owned& pipeline = compiled.pipelines[kernel];
  if (pipeline.get()) return pipeline.get();
  if (!compiled.library.get()) compiled.library = NewLibrary(device, kShaderText);
  pipeline = NewPipeline(device, compiled.library.get(), kernel);
  return pipeline.get();
}

void AddPipelines(Id device, const std::string& source, const std::vector<std::string>& kernels) {
  const std::lock_guard<std::mutex> lock(mutex);
  const Owned library = NewLibrary(device, source.c_str());
  for (const std::string& kernel : kernels) {
    Owned& pipeline = by_device[device].pipelines[kernel];
    if (!pipeline.get()) pipeline = NewPipeline(device, library.get(), kernel);
  }
}

}  // namespace compat
