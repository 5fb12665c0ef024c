// Objective-C from plain C++. The runtime is looked up in the process, so the library builds
// without Apple's SDK and loads where there is no such runtime.
#pragma once

#include <dlfcn.h>

#include <utility>

namespace compat::objc {

using Id = void*;
using Selector = void*;

template <typename Function>
Function* Find(const char* symbol) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, symbol));
}

struct Runtime {
  Id (*get_class)(const char*) = Find<Id(const char*)>("objc_lookUpClass");
  Id (*class_of)(Id) = Find<Id(Id)>("object_getClass");
  Selector (*selector)(const char*) = Find<Selector(const char*)>("sel_registerName");
  void (*send)() = Find<void()>("objc_msgSend");
  void* (*push_pool)() = Find<void*()>("objc_autoreleasePoolPush");
  void (*pop_pool)(void*) = Find<void(void*)>("objc_autoreleasePoolPop");
  void (*dispatch_sync)(Id, void*, void (*)(void*)) =
      Find<void(Id, void*, void (*)(void*))>("dispatch_sync_f");

  bool complete() const {
    return get_class && class_of && selector && send && push_pool && pop_pool && dispatch_sync;
  }
};

inline const Runtime& runtime() {
  static const Runtime found;
  return found;
}

// Arguments must have exactly the types of the method: on arm64 objc_msgSend is not variadic.
template <typename Result = Id, typename... Arguments>
Result Send(Id receiver, const char* selector, Arguments... arguments) {
  const auto send = reinterpret_cast<Result (*)(Id, Selector, Arguments...)>(runtime().send);
  return send(receiver, runtime().selector(selector), arguments...);
}

inline bool RespondsTo(Id receiver, const char* selector) {
  return Send<signed char>(receiver, "respondsToSelector:", runtime().selector(selector));
}

// An object from a method named new… or init…, which is ours to release.
class Owned {
 public:
  explicit Owned(Id object = nullptr) : object_(object) {}
  Owned(Owned&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Owned() {
    if (object_) Send<void>(object_, "release");
  }

  Id get() const { return object_; }

 private:
  Id object_;
};

class AutoreleasePool {
 public:
  AutoreleasePool() = default;
  AutoreleasePool(const AutoreleasePool&) = delete;
  ~AutoreleasePool() { runtime().pop_pool(token_); }

 private:
  void* const token_ = runtime().push_pool();
};

}  // namespace compat::objc
