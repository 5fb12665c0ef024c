// What the kernels that tfmetal_compat/fusion/ prints are written in.
#pragma once

#include <metal_stdlib>

#include "formats.h"
#include "functors.h"

namespace compat {

template <typename Stored, typename Value>
struct Plain {
  typedef Stored Bits;
  static Value decode(Bits bits) { return Value(bits); }
  static Bits encode(Value x) { return Bits(x); }
};

typedef Plain<uchar, bool> Bool;
typedef Plain<int, long> Int32;
typedef Plain<long, long> Int64;

template <typename Format>
inline float rounded(float x) {
  return Format::decode(Format::encode(x));
}

// Metal's own lose a NaN.
inline float maximum(float a, float b) { return a > b || metal::isnan(a) ? a : b; }
inline float minimum(float a, float b) { return a < b || metal::isnan(a) ? a : b; }

// In these two, the quotient makes up for the rounding of a number near 1.
inline float any_log1p(float x) {
  const float u = 1.0f + x;
  return u == 1.0f ? x : metal::log(u) * (x > 1.0f ? 1.0f : x / (u - 1.0f));
}

inline float any_expm1(float x) {
  const float u = metal::exp(x);
  return u == 1.0f ? x : (u - 1.0f) * (metal::fabs(x) > 1.0f ? 1.0f : x / metal::log(u));
}

inline float erfc(float x) {
  const float a = magnitude(x, 11.0f);
  const float t = 1.0f / metal::fma(a, 0.5f, 1.0f);
  // exp(a^2) * erfc(a) / t for a in [0.5, 11]: 1.3e-7
  const float fit = horner(t, 0.282078117f, 0.282541513f, 0.241742298f, 0.208639815f,
                           -0.0417985022f, 0.301077217f, -0.507327735f, 0.293706626f, -0.0606488325f);
  const float square = a * a;
  const float tail = t * fit * metal::exp(-square) * (1.0f - metal::fma(a, a, -square));
  return a < 0.5f ? 1.0f - erf<Full>(x) : x < 0.0f ? 2.0f - tail : tail;
}

}  // namespace compat
