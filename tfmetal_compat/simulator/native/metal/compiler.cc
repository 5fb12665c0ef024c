// MTLDevice and what it makes: from source text to a pipeline.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "faults.h"
#include "metal/shader.h"

namespace sim::metal {
namespace {

// As on macOS 15, where all three settings start out fast.
struct CompileOptions : Object {
  CompileOptions() : Object("MTLCompileOptions") {}

  bool RespondsTo(string_view selector) const override { return selector == "setMathMode:"; }

  const void* Receive(Message& message) override {
    if (message.selector == "setFastMathEnabled:") {
      fast_math = message.Next<int>() & 0xff;
    } else if (message.selector == "setMathMode:") {
      safe_mode = message.Next<long>() == 0;
    } else if (message.selector == "setMathFloatingPointFunctions:") {
      precise_functions = message.Next<long>() == 1;
    } else if (message.selector != "init" && message.selector != "setLanguageVersion:") {
      return Object::Receive(message);
    }
    return this;
  }

  bool fast_math = true, safe_mode = false, precise_functions = false;
};

struct Function : Object {
  explicit Function(Shader shader) : Object("MTLFunction"), shader(shader) {}
  const Shader shader;
};

struct Library : Object {
  explicit Library(void* handle) : Object("MTLLibrary", kCached), handle(handle) {}

  const void* Receive(Message& message) override {
    if (message.selector != "newFunctionWithName:") return Object::Receive(message);
    Shader shader{NextObject<String>(message).text};
    shader.bindings = static_cast<Binding*>(dlsym(handle, ("bindings_" + shader.name).c_str()));
    shader.run = reinterpret_cast<decltype(shader.run)>(dlsym(handle, ("run_" + shader.name).c_str()));
    return shader.run ? new Function(shader) : nullptr;
  }

  void* const handle;
};

// A file without a name, which /dev/fd reaches from this process and from its children.
class MemoryFile {
 public:
  explicit MemoryFile(const string& content) {
    [[maybe_unused]] const ssize_t written = write(descriptor_, content.data(), content.size());
  }
  MemoryFile(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }
  string path() const { return "/dev/fd/" + std::to_string(descriptor_); }

 private:
  const int descriptor_ = memfd_create("shaders", 0);
};

// A shared library, or what is wrong.
string RunShaderCompiler(const string& source) {
  const char* command = std::getenv("TFMETAL_COMPAT_SIM_SHADER_COMPILER");
  if (!command) return "the simulator was started without its shader compiler";
  if (Fault("shader_error")) return "program_source:1:1: error: the simulator's fault shader_error";
  const MemoryFile input(source);
  string answer;
  if (FILE* pipe = popen((command + (" < " + input.path())).c_str(), "re")) {
    for (int c; (c = std::fgetc(pipe)) != EOF;) answer += char(c);
    pclose(pipe);
  }
  return answer.empty() ? "the simulator's shader compiler did not run" : answer;
}

struct DeviceObject : Object {
  DeviceObject() : Object("MTLDevice", kStatic) {}

  const void* Receive(Message& message) override {
    if (message.selector == "newLibraryWithSource:options:error:") return NewLibrary(message);
    if (message.selector != "newComputePipelineStateWithFunction:error:")
      return Object::Receive(message);
    const Shader& shader = NextObject<Function>(message).shader;
    if (!made.insert(shader.name).second) Breach("a leak: a second pipeline for " + shader.name);
    return new Pipeline(shader);
  }

  Object* NewLibrary(Message& message) {
    const string& source = NextObject<String>(message).text;
    void* const given = message.Next<void*>();
    const auto* options = given ? dynamic_cast<CompileOptions*>(&Alive(given, "options:")) : nullptr;
    if (!options || options->fast_math || !options->safe_mode || !options->precise_functions)
      Breach("fast math is left on");
    if (made.count(source)) Breach("a leak: the same source was compiled twice");

    string answer = RunShaderCompiler(source);
    if (answer.rfind(ELFMAG, 0) == 0) {
      // It stays open: dlopen would take a later file with the same path for this one.
      if (void* handle = dlopen((new MemoryFile(answer))->path().c_str(), RTLD_NOW)) {
        made.insert(source);
        return new Library(handle);
      }
      answer = dlerror();
    }
    if (Object** error = message.Next<Object**>()) *error = NewError(answer);
    return nullptr;
  }

  Names made;  // Sources and kernel names, which the host must cache.
};

}  // namespace

const void* Pipeline::Receive(Message& message) {
  if (message.selector != "maxTotalThreadsPerThreadgroup") return Object::Receive(message);
  return reinterpret_cast<void*>(kMaxThreadsPerGroup);
}

Object* NewCompileOptions() { return new CompileOptions; }

Object& Device() {
  static Object& device = *new DeviceObject;
  return device;
}

}  // namespace sim::metal
