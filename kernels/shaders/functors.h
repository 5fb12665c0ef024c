// What each op computes for one element. P is a precision from maths.h.
//
// Comparisons stand where max and min would lose a NaN. They point the same way as in TensorFlow's
// CPU kernels, so that zeros, NaN and infinities give the CPU's results.
#pragma once

#include "maths.h"

namespace compat {

constant float kSeluScale = 1.05070098735548049f;
constant float kSeluScaleAlpha = 1.75809934084737686f;

template <typename P>
struct Relu {
  static float apply(float x, float) { return x < 0.0f ? 0.0f : x; }
};

template <typename P>
struct Relu6 {
  static float apply(float x, float) { return x < 0.0f ? 0.0f : x > 6.0f ? 6.0f : x; }
};

template <typename P>
struct LeakyRelu {
  static float apply(float x, float alpha) { return x > 0.0f ? x : x * alpha; }
};

template <typename P>
struct Elu {
  static float apply(float x, float) {
    const float below = expm1<P>(-magnitude(x, 88.0f));
    return x < 0.0f ? below : x;
  }
};

template <typename P>
struct Selu {
  static float apply(float x, float) {
    return (x < 0.0f ? kSeluScaleAlpha : kSeluScale) * Elu<P>::apply(x, 0.0f);
  }
};

template <typename P>
struct Softplus {
  static float apply(float x, float) { return (x > 0.0f ? x : 0.0f) + log1p<P>(decay<P>(x)); }
};

template <typename P>
struct Softsign {
  static float apply(float x, float) { return x / (1.0f + metal::fabs(x)); }
};

template <typename P>
struct Tanh {
  static float apply(float x, float) { return tanh<P>(x); }
};

template <typename P>
struct Sigmoid {
  static float apply(float x, float) { return sigmoid<P>(x); }
};

template <typename P>
struct Erf {
  static float apply(float x, float) { return erf<P>(x); }
};

// Gradients: dy comes from above, x is the activation's input and y its output.

template <typename P>
struct ReluGrad {
  static float apply(float dy, float x, float) { return dy * (x > 0.0f ? 1.0f : 0.0f); }
};

template <typename P>
struct Relu6Grad {
  static float apply(float dy, float x, float) { return dy * (x > 0.0f && x < 6.0f ? 1.0f : 0.0f); }
};

template <typename P>
struct LeakyReluGrad {
  static float apply(float dy, float x, float alpha) { return x > 0.0f ? dy : dy * alpha; }
};

template <typename P>
struct EluGrad {
  static float apply(float dy, float y, float) { return y < 0.0f ? dy * (y + 1.0f) : dy; }
};

template <typename P>
struct SeluGrad {
  static float apply(float dy, float y, float) {
    return dy * (y < 0.0f ? y + kSeluScaleAlpha : kSeluScale);
  }
};

template <typename P>
struct SoftplusGrad {
  static float apply(float dy, float x, float) { return dy * sigmoid<P>(x); }
};

template <typename P>
struct SoftsignGrad {
  static float apply(float dy, float x, float) {
    const float root = 1.0f + metal::fabs(x);
    return dy / (root * root);
  }
};

template <typename P>
struct TanhGrad {
  static float apply(float y, float dy, float) { return dy * metal::fma(-y, y, 1.0f); }
};

template <typename P>
struct SigmoidGrad {
  static float apply(float y, float dy, float) { return dy * y * (1.0f - y); }
};

}  // namespace compat
