// Messages to and from the emulator process. macos/message.py is the other end.
#pragma once

#include "tensors.h"

namespace apple {

// A sequence of 64-bit numbers and counted strings, read in the order in which it was written.
class Message {
 public:
  explicit Message(string bytes = "") : bytes_(std::move(bytes)) {}
  Message& Add(int64_t number);
  Message& Add(string_view text);
  int64_t Number();
  string_view Text();
  const string& bytes() const { return bytes_; }

 private:
  string bytes_;
  size_t position_ = 0;
};

// Thrown when the model of MPSGraph and Metal cannot do what Apple's code asked.
struct Unmodelled {};

// Sends a request and returns the rest of a successful reply. Throws Error for an error of Apple's
// and Unmodelled for a gap in the model. Aborts if Apple's code did.
Message Ask(const Message& request);

// The value of a variable that launcher.py sets.
string Setting(const char* name);

[[noreturn]] void Die(string_view reason);

}  // namespace apple
