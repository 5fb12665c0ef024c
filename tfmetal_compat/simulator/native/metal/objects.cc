#include "metal/objects.h"

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "faults.h"

namespace sim::metal {
namespace {

// Released objects wait this long to be freed, so that a new one cannot take their address.
constexpr size_t kZombies = 256;

// Never destroyed: kernels may still run while the process exits.
struct Heap {
  std::recursive_mutex mutex;  // Also makes the queue serial.
  std::set<Object*> alive;
  std::deque<Object*> zombies;
  Names selectors;
}& heap = *new Heap;

thread_local bool on_queue = false;
thread_local vector<vector<Object*>> pools;

struct ErrorObject : Object {
  explicit ErrorObject(string description) : Object("NSError"), description(description) {}
  const void* Receive(Message& message) override {
    if (message.selector != "localizedDescription") return Object::Receive(message);
    return (new String(description))->Autorelease();
  }
  const string description;
};

struct ClassObject : Object {
  explicit ClassObject(const string& name) : Object(name, kStatic) {}
  const void* Receive(Message& message) override {
    if (type == "NSString" && message.selector == "stringWithUTF8String:")
      return (new String(message.Next<const char*>()))->Autorelease();
    if (type == "MTLCompileOptions" && message.selector == "alloc") return NewCompileOptions();
    if (type == "MetalStreamWrapper" && message.selector == "alloc") return &Stream();
    return Object::Receive(message);
  }
};

Object* FindClass(const string& name) {
  static const auto& classes = *new vector<Object*>{new ClassObject("NSString"),
                                                    new ClassObject("MTLCompileOptions"),
                                                    new ClassObject("MetalStreamWrapper")};
  if (name == "MetalStreamWrapper" && Fault("foreign_stream")) return nullptr;
  for (Object* found : classes)
    if (found->type == name) return found;
  return nullptr;
}

}  // namespace

void Breach(const string& what) {
  std::fprintf(stderr, "Simulated METAL device: breach of the Metal protocol: %s\n", what.c_str());
  std::abort();
}

Object::Object(string type, Lifetime lifetime) : type(std::move(type)), lifetime(lifetime) {
  const std::lock_guard lock(heap.mutex);
  heap.alive.insert(this);
}

const void* Object::Receive(Message& message) {
  if (message.selector == "respondsToSelector:")
    return reinterpret_cast<void*>(RespondsTo(message.Next<const char*>()));
  if (message.selector != "release") Breach(type + " has no method " + string(message.selector));
  if (lifetime == kStatic) Breach("release of a " + type + " that the host does not own");
  Release();
  return nullptr;
}

void Object::Release() {
  heap.alive.erase(this);
  heap.zombies.push_back(this);
  if (heap.zombies.size() <= kZombies) return;
  delete heap.zombies.front();
  heap.zombies.pop_front();
}

Object* Object::Autorelease() {
  if (pools.empty()) Breach("a leak: a " + type + " was made with no autorelease pool in place");
  pools.back().push_back(this);
  return this;
}

Object& Alive(const void* pointer, string_view use) {
  Object* object = static_cast<Object*>(const_cast<void*>(pointer));
  if (!heap.alive.count(object)) Breach(string(use) + " met a released object, or no object");
  return *object;
}

const void* String::Receive(Message& message) {
  return message.selector == "UTF8String" ? text.c_str() : Object::Receive(message);
}

Object* NewError(const string& description) {
  return (new ErrorObject(description))->Autorelease();
}

Object& Queue() {
  static Object& queue = *new Object("dispatch queue", Object::kStatic);
  return queue;
}

void RequireQueue(string_view selector) {
  if (!on_queue) Breach("work off the queue: " + string(selector));
}

// On Linux, a call through a fixed prototype passes its arguments as a variadic call would.
extern "C" const void* objc_msgSend(void* receiver, const char* selector, ...) {
  const std::lock_guard lock(heap.mutex);
  if (Fault("foreign_stream")) Breach("a message under a plugin that is not Apple's");
  if (!receiver) return nullptr;
  va_list arguments;
  va_start(arguments, selector);
  Message message(selector, arguments);
  const void* result = Alive(receiver, selector).Receive(message);
  va_end(arguments);
  return result;
}

extern "C" void* objc_lookUpClass(const char* name) {
  const std::lock_guard lock(heap.mutex);
  return FindClass(name);
}

extern "C" void* object_getClass(void* object) {
  const std::lock_guard lock(heap.mutex);
  if (Fault("foreign_stream")) Breach("a stream that is not Apple's was taken for an object");
  return FindClass(Alive(object, "object_getClass").type);
}

extern "C" const char* sel_registerName(const char* name) {
  const std::lock_guard lock(heap.mutex);
  return heap.selectors.insert(name).first->c_str();
}

extern "C" void* objc_autoreleasePoolPush() {
  pools.emplace_back();
  return reinterpret_cast<void*>(pools.size());
}

extern "C" void objc_autoreleasePoolPop(void* token) {
  const std::lock_guard lock(heap.mutex);
  if (token != reinterpret_cast<void*>(pools.size())) Breach("a pool was popped out of order");
  for (Object* object : pools.back()) Alive(object, "an autorelease pool").Release();
  pools.pop_back();
}

extern "C" void dispatch_sync_f(void* queue, void* context, void (*work)(void*)) noexcept {
  const std::lock_guard lock(heap.mutex);
  if (queue != &Queue()) Breach("work off the queue: dispatch_sync_f was given another one");
  if (on_queue) Breach("a deadlock: dispatch_sync_f from the queue itself");
  // A dispatch queue may run the work on any thread, so the caller's pools do not count.
  vector<vector<Object*>> callers_pools;
  pools.swap(callers_pools);
  on_queue = true;
  work(context);
  on_queue = false;
  pools.swap(callers_pools);
  CheckStreamIsIdle();
  for (const Object* object : heap.alive)
    if (object->lifetime == Object::kTransient) Breach("a leak: a " + object->type);
}

}  // namespace sim::metal
