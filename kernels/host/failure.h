// How this library fails. The functions that TensorFlow calls turn a Failure into a status.
#pragma once

#include <string>

#include "tensorflow/c/tf_status.h"

namespace compat {

struct Failure {
  TF_Code code;
  std::string message;
};

// A TF_Status for one or more calls of the C API.
class Status {
 public:
  Status() = default;
  Status(const Status&) = delete;
  ~Status() { TF_DeleteStatus(status_); }

  operator TF_Status*() const { return status_; }
  void ThrowIfFailed() const {
    if (TF_GetCode(status_) != TF_OK) throw Failure{TF_GetCode(status_), TF_Message(status_)};
  }

 private:
  TF_Status* const status_ = TF_NewStatus();
};

}  // namespace compat
