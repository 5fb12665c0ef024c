// As much of the Objective-C runtime and of libdispatch as the kernels' host code needs.
#pragma once

#include <cstdarg>

#include "wire.h"

namespace sim::metal {

// Ends the process. On a Mac the same mistake may crash, or pass unseen for months.
[[noreturn]] void Breach(const string& what);

class Message {
 public:
  Message(string_view selector, va_list& arguments) : selector(selector), arguments_(arguments) {}

  template <class T>
  T Next() { return va_arg(arguments_, T); }

  const string_view selector;

 private:
  va_list& arguments_;
};

class Object {
 public:
  enum Lifetime {
    kTransient,  // A leak if it outlives the work on the queue.
    kCached,     // The host may keep it.
    kStatic,     // Not the host's to release.
  };

  explicit Object(string type, Lifetime lifetime = kTransient);
  virtual ~Object() = default;

  // The result is an object, a pointer or an integer.
  virtual const void* Receive(Message& message);
  virtual bool RespondsTo(string_view) const { return false; }

  void Release();
  Object* Autorelease();

  const string type;
  const Lifetime lifetime;
};

// The object at this address, which must be alive.
Object& Alive(const void* pointer, string_view use);

template <class T>
T& NextObject(Message& message) {
  Object& object = Alive(message.Next<void*>(), message.selector);
  if (T* wanted = dynamic_cast<T*>(&object)) return *wanted;
  Breach(string(message.selector) + " was given a " + object.type);
}

struct String : Object {
  explicit String(string text) : Object("NSString"), text(std::move(text)) {}
  const void* Receive(Message& message) override;
  const string text;
};

Object* NewError(const string& description);  // Autoreleased, as Cocoa's are.

Object& Queue();
void RequireQueue(string_view selector);

// What the other files provide.
Object& Stream();
Object& Device();
Object* NewCompileOptions();
void CheckStreamIsIdle();

}  // namespace sim::metal
