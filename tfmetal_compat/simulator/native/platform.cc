// The platform: named METAL, with one device of type GPU and no XLA compiler.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <initializer_list>

#include "device.h"

namespace sim {
namespace {

// The one step outside the C API. Up to TensorFlow 2.18 the platform registry is
// linked into two libraries. macOS keeps the copies apart, so XLA looks in an
// empty one: "could not find registered platform with id". Linux merges them, so
// XLA gets one step further: "Could not find compiler for platform METAL".
// Changing the id after registration makes the same lookup miss here too.
void HidePlatformFromXla() {
  const auto find = [](const char* library, const char* symbol) -> void* {
    void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    return handle ? dlsym(handle, symbol) : nullptr;
  };
  const char* framework = "libtensorflow_framework.so.2";
  bool two_registries = false;
  for (const char* lookup : {"_ZN15stream_executor20MultiPlatformManager14PlatformWithIdERKPv",
                             "_ZN15stream_executor15PlatformManager14PlatformWithIdERKPv"})
    two_registries |= find("libtensorflow_cc.so.2", lookup) != find(framework, lookup);
  auto** vtable = static_cast<void**>(find(framework, "_ZTVN15stream_executor9CPlatformE"));
  if (!two_registries || !vtable) return;
  void** slot = vtable + 4;  // After the offset, the type info and two destructors.
  if (*slot != find(framework, "_ZNK15stream_executor9CPlatform2idEv")) return;
  const uintptr_t page = getpagesize();
  void* start = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(slot) & -page);
  if (mprotect(start, page, PROT_READ | PROT_WRITE) == 0)
    *slot = reinterpret_cast<void*>(+[](void* self) { return self; });
}

}  // namespace
}  // namespace sim

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  using namespace sim;
  SP_Platform& platform = *params->platform;
  platform.struct_size = SP_PLATFORM_STRUCT_SIZE;
  platform.name = "METAL";
  platform.type = "GPU";
  platform.supports_unified_memory = platform.use_bfc_allocator = false;

  SP_PlatformFns& fns = *params->platform_fns;
  fns.struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  fns.get_device_count = [](auto, int* count, auto) { *count = 1; };
  fns.create_device = [](auto, SE_CreateDeviceParams* p, auto) {
    p->device->struct_size = SP_DEVICE_STRUCT_SIZE;
    p->device->ordinal = p->ordinal;
    p->device->hardware_name = "METAL";
    HidePlatformFromXla();
  };
  fns.create_device_fns = [](auto, SE_CreateDeviceFnsParams* p, auto) {
    p->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  fns.create_stream_executor = CreateStreamExecutor;
  fns.create_timer_fns = [](auto, SP_TimerFns* timer, auto) {
    timer->struct_size = SP_TIMER_FNS_STRUCT_SIZE;
    timer->nanoseconds = [](SP_Timer) -> uint64_t { return 0; };
  };
  fns.destroy_device = kNothing, fns.destroy_device_fns = kNothing;
  fns.destroy_stream_executor = kNothing, fns.destroy_timer_fns = kNothing;
  params->destroy_platform = kNothing, params->destroy_platform_fns = kNothing;
}
