// MTLBuffer objects that the host cannot read, and the guards around a running shader.
#include <signal.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <cstring>

#include "metal/shader.h"
#include "tensorflow/c/tf_tensor.h"

namespace sim::metal {
namespace {

// A buffer object is an address in a range that nothing may touch. Slots are reused in turn.
constexpr size_t kSlots = 1024, kSlotBytes = 16384;
constexpr size_t kGuardBytes = 1 << 20, kCanaryBytes = 256, kAlignment = 16;
constexpr size_t kMaxBindings = 31;
constexpr char kCanary = 0x5a;
constexpr char kStale = -1;  // A NaN in every format.

thread_local const Shader* running_shader = nullptr;
struct sigaction earlier_handler;
Memory slots[kSlots];

char* ReserveAddresses(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return static_cast<char*>(start);
}

void OnBadAccess(int, siginfo_t* info, void*);

char* BufferRange() {
  static char* const range = [] {
    struct sigaction handler = {};
    handler.sa_sigaction = OnBadAccess;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    char* start = ReserveAddresses(kSlots * kSlotBytes);
    sigaction(SIGSEGV, &handler, &earlier_handler);
    return start;
  }();
  return range;
}

size_t OffsetInRange(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(BufferRange());
}

void OnBadAccess(int, siginfo_t* info, void*) {
  if (running_shader) Breach("a read or write out of bounds in " + running_shader->name);
  if (OffsetInRange(info->si_addr) < kSlots * kSlotBytes) Breach("a host read or write of a buffer");
  sigaction(SIGSEGV, &earlier_handler, nullptr);  // Not ours: it strikes again, as it would have.
  if (info->si_code <= 0) raise(SIGSEGV);         // Unless it was sent by a process.
}

// Memory between two unmapped guards. A buffer lies at its end, with canaries on both sides.
class GuardedArea {
 public:
  char* Hold(const Memory& memory, bool stale) {
    const size_t padded = (memory.size + kAlignment - 1) / kAlignment * kAlignment;
    if (padded + kCanaryBytes > capacity_) Grow(padded + kCanaryBytes);
    data_ = End() - padded;
    size_ = memory.size;
    std::fill(data_ - kCanaryBytes, data_, kCanary);
    std::fill(data_ + size_, End(), kCanary);
    stale ? std::memset(data_, kStale, size_) : std::memcpy(data_, memory.data, size_);
    return data_;
  }

  bool CanariesLive() const {
    const auto lives = [](char byte) { return byte == kCanary; };
    return std::all_of(data_ - kCanaryBytes, data_, lives) &&
           std::all_of(data_ + size_, End(), lives);
  }

 private:
  char* End() const { return start_ + kGuardBytes + capacity_; }

  void Grow(size_t bytes) {
    const size_t capacity = (bytes / kGuardBytes + 1) * kGuardBytes;
    char* const start = ReserveAddresses(capacity + 2 * kGuardBytes);
    mprotect(start + kGuardBytes, capacity, PROT_READ | PROT_WRITE);
    if (start_) munmap(start_, capacity_ + 2 * kGuardBytes);
    start_ = start;
    capacity_ = capacity;
  }

  char *start_ = nullptr, *data_ = nullptr;
  size_t capacity_ = 0, size_ = 0;
};

}  // namespace

// The host library is linked with --wrap=TF_TensorData, so that it gets what it would on a Mac.
extern "C" void* __wrap_TF_TensorData(const TF_Tensor* tensor) {
  static std::atomic<size_t> handed_out{0};
  if (TF_TensorElementCount(tensor) == 0) return nullptr;
  const size_t slot = handed_out++ % kSlots;
  slots[slot] = {static_cast<char*>(TF_TensorData(tensor)),
                 TF_TensorElementCount(tensor) * TF_DataTypeSize(TF_TensorType(tensor))};
  return BufferRange() + slot * kSlotBytes;
}

Memory BufferMemory(const void* buffer) {
  const size_t offset = OffsetInRange(buffer);
  if (offset >= kSlots * kSlotBytes || offset % kSlotBytes) Breach("something else bound as a buffer");
  return slots[offset / kSlotBytes];
}

void RunGuarded(const Shader& shader, const std::map<int, Memory>& buffers, unsigned threads) {
  static GuardedArea areas[kMaxBindings];  // The queue is serial.
  std::array<void*, kMaxBindings> copies{};
  for (const Binding* binding = shader.bindings; binding->index >= 0; ++binding) {
    const auto bound = buffers.find(binding->index);
    if (bound == buffers.end() || bound->second.size < binding->least_bytes)
      Breach(shader.name + " lacks its buffer " + std::to_string(binding->index));
    copies.at(binding->index) = areas[binding->index].Hold(bound->second, binding->written);
  }

  std::fenv_t callers;  // TensorFlow's threads flush subnormals; a GPU's arithmetic is its own.
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  running_shader = &shader;
  shader.run(copies.data(), threads);
  running_shader = nullptr;
  std::fesetenv(&callers);

  for (const Binding* binding = shader.bindings; binding->index >= 0; ++binding) {
    if (!areas[binding->index].CanariesLive()) Breach("a write out of bounds in " + shader.name);
    const Memory& memory = buffers.at(binding->index);
    if (binding->written) std::memcpy(memory.data, copies[binding->index], memory.size);
  }
}

}  // namespace sim::metal
