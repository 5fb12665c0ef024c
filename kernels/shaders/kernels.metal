// Every kernel: each op of ops.def in each format, named like Relu_float32 and BiasRelu_bfloat16.
#include <metal_stdlib>

#include "forms.h"
#include "functors.h"
#include "loop.h"

#define KERNEL(name, Form, Op, Format)                                                         \
  kernel void name(device const compat::Format::Bits* a [[buffer(0)]],                         \
                   device const compat::Format::Bits* b [[buffer(1)]],                         \
                   device compat::Format::Bits* out [[buffer(2)]],                             \
                   constant compat::Params& params [[buffer(3)]],                              \
                   uint id [[thread_position_in_grid]], uint threads [[threads_per_grid]]) {   \
    typedef compat::Form<compat::Format, compat::Op<compat::Format::Precision>> Work;          \
    compat::Loop<compat::Format, Work>::run(a, b, out, params, id, threads);                   \
  }

#define IN_EACH_FORMAT(name, Form, Op)      \
  KERNEL(name##_float32, Form, Op, Float32) \
  KERNEL(name##_float16, Form, Op, Float16) \
  KERNEL(name##_bfloat16, Form, Op, BFloat16)

#define ACTIVATION(Op) IN_EACH_FORMAT(Op, Unary, Op) IN_EACH_FORMAT(Bias##Op, Biased, Op)
#define GRADIENT(Op) IN_EACH_FORMAT(Op, Binary, Op)
#include "ops.def"
