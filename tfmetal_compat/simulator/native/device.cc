// Device memory is host memory.
#include "device.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "cpu.h"
#include "metal/objects.h"

namespace sim {
namespace {

// TensorFlow 2.22 aborts on anything less than 256-byte alignment.
void* Allocate(uint64_t size) { return std::aligned_alloc(256, (size / 256 + 1) * 256); }

}  // namespace

// All work is done by the time a call returns, so events and timers are empty tokens, every wait
// is a no-op, and one object serves as every stream.
void CreateStreamExecutor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  SP_StreamExecutor& se = *params->stream_executor;
  se.struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;
  se.allocate = [](auto, uint64_t size, int64_t, SP_DeviceMemoryBase* memory) {
    *memory = {SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, nullptr, Allocate(size), size, 0};
  };
  se.deallocate = [](auto, SP_DeviceMemoryBase* memory) { std::free(memory->opaque); };
  se.host_memory_allocate = [](auto, uint64_t size) { return Allocate(size); };
  se.host_memory_deallocate = [](auto, void* memory) { std::free(memory); };
  se.get_allocator_stats = [](auto...) -> TF_Bool { return false; };
  se.device_memory_usage = [](auto, int64_t* free, int64_t* total) -> TF_Bool {
    *free = *total = int64_t{8} << 30;
    return true;
  };

  const auto create = [](auto, auto* token, TF_Status*) {
    *token = static_cast<std::remove_pointer_t<decltype(token)>>(std::malloc(1));
  };
  const auto destroy = [](auto, auto token) { std::free(token); };
  se.create_stream = [](auto, SP_Stream* stream, auto) {
    *stream = reinterpret_cast<SP_Stream>(&metal::Stream());
  };
  se.destroy_stream = kNothing;
  se.create_event = create, se.destroy_event = destroy;
  se.create_timer = create, se.destroy_timer = destroy;
  se.get_event_status = [](auto...) { return SE_EVENT_COMPLETE; };
  se.create_stream_dependency = kNothing, se.get_stream_status = kNothing;
  se.record_event = kNothing, se.wait_for_event = kNothing;
  se.start_timer = kNothing, se.stop_timer = kNothing;
  se.block_host_for_event = kNothing, se.block_host_until_done = kNothing;
  se.synchronize_all_activity = kNothing;
  se.host_callback = [](auto, auto, SE_StatusCallbackFn callback, void* argument) -> TF_Bool {
    callback(argument, Status());
    return true;
  };

  se.memcpy_dtoh = [](auto, auto, auto to, auto from, auto n, auto) { std::memmove(to, from->opaque, n); };
  se.memcpy_htod = [](auto, auto, auto to, auto from, auto n, auto) { std::memmove(to->opaque, from, n); };
  se.memcpy_dtod = [](auto, auto, auto to, auto from, auto n, auto) { std::memmove(to->opaque, from->opaque, n); };
  se.sync_memcpy_dtoh = [](auto, auto to, auto from, auto n, auto) { std::memmove(to, from->opaque, n); };
  se.sync_memcpy_htod = [](auto, auto to, auto from, auto n, auto) { std::memmove(to->opaque, from, n); };
  se.sync_memcpy_dtod = [](auto, auto to, auto from, auto n, auto) { std::memmove(to->opaque, from->opaque, n); };
  se.mem_zero = [](auto, auto, auto to, auto n, auto) { std::memset(to->opaque, 0, n); };
  se.memset = [](auto, auto, auto to, auto byte, auto n, auto) { std::memset(to->opaque, byte, n); };
  se.memset32 = [](auto, auto, auto to, auto word, auto n, auto) {
    std::fill_n(static_cast<uint32_t*>(to->opaque), n / 4, word);
  };
}

}  // namespace sim
