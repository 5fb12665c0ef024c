#include "stream.h"

#include <algorithm>
#include <exception>
#include <functional>

#include "failure.h"
#include "objc.h"
#include "pipelines.h"

namespace compat {
namespace {

using objc::Id;
using objc::Send;

struct MTLSize {
  unsigned long width, height, depth;
};

// Under any other plugin the pointer is no object, so the class is looked for first.
bool IsApples(void* stream) {
  if (!stream || !objc::runtime().complete()) return false;
  const Id type = objc::runtime().get_class("MetalStreamWrapper");
  return type && objc::runtime().class_of(stream) == type;
}

// Ends the encoding however its scope is left: an open encoder is fatal to the next op.
class Encoder {
 public:
  explicit Encoder(Id command_buffer) : encoder_(Send(command_buffer, "computeCommandEncoder")) {
    if (!encoder_) throw Failure{TF_INTERNAL, "Metal gave no compute encoder"};
  }
  Encoder(const Encoder&) = delete;
  ~Encoder() { Send<void>(encoder_, "endEncoding"); }

  void Dispatch(Id pipeline, const Launch& launch) const {
    Send<void>(encoder_, "setComputePipelineState:", pipeline);
    unsigned long index = 0;
    for (void* buffer : launch.buffers) {
      Send<void>(encoder_, "setBuffer:offset:atIndex:", buffer, 0ul, index++);
    }
    Send<void>(encoder_, "setBytes:length:atIndex:", launch.params.data(),
               static_cast<unsigned long>(launch.params.size()), index);

    const auto most = Send<unsigned long>(pipeline, "maxTotalThreadsPerThreadgroup");
    const unsigned long threads = std::clamp<unsigned long>(most, 1, kThreadsPerGroup);
    const unsigned long wanted = (launch.threads - 1) / threads + 1;
    const unsigned long groups = std::min<unsigned long>(wanted, kMaxGroups);
    Send<void>(encoder_, "dispatchThreadgroups:threadsPerThreadgroup:", MTLSize{groups, 1, 1},
               MTLSize{threads, 1, 1});
  }

 private:
  const Id encoder_;
};

struct Job {
  Id stream;
  const std::function<void(Id command_buffer)>& work;
  std::exception_ptr failure;
};

// No exception may unwind through the dispatch queue.
void RunJob(void* context) {
  Job& job = *static_cast<Job*>(context);
  const objc::AutoreleasePool pool;
  try {
    const Id command_buffer = Send(job.stream, "currentCommandBuffer");
    if (!command_buffer) throw Failure{TF_INTERNAL, "the Metal stream has no command buffer"};
    job.work(command_buffer);
  } catch (const Failure&) {
    job.failure = std::current_exception();
  } catch (...) {  // An Objective-C exception dies with the pool, so it cannot be kept.
    job.failure = std::make_exception_ptr(Failure{TF_INTERNAL, "Metal raised an exception"});
  }
}

void RunOnQueue(void* stream, const std::function<void(Id command_buffer)>& work) {
  if (!IsApples(stream)) {
    throw Failure{TF_FAILED_PRECONDITION, "this device's plugin is not Apple's tensorflow-metal"};
  }
  const objc::AutoreleasePool pool;
  const Id queue = Send(stream, "queue");
  if (!queue) throw Failure{TF_INTERNAL, "the Metal stream has no queue"};
  Job job{stream, work, nullptr};
  objc::runtime().dispatch_sync(queue, &job, RunJob);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace

void Submit(void* stream, const Launch& launch) {
  RunOnQueue(stream, [&](Id command_buffer) {
    const Id pipeline = Pipeline(Send(command_buffer, "device"), launch.kernel);
    Encoder(command_buffer).Dispatch(pipeline, launch);
    Send<void>(stream, "commit");
  });
}

void Prepare(void* stream, const std::string& source, const std::vector<std::string>& kernels) {
  RunOnQueue(stream, [&](Id command_buffer) {
    AddPipelines(Send(command_buffer, "device"), source, kernels);
  });
}

}  // namespace compat
