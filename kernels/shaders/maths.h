// Transcendental functions from correctly rounded arithmetic alone.
//
// Metal has no erf, expm1 or log1p, and its own exp may be 4 ULP off, which would leave nothing of
// our budget. Every function here passes a NaN on, and none needs subnormals.
#pragma once

namespace compat {

inline float horner(float, float last) { return last; }

// c0 + x * (c1 + x * (...))
template <typename... Rest>
inline float horner(float x, float c0, float c1, Rest... rest) {
  return metal::fma(horner(x, c1, rest...), x, c0);
}

// Minimax polynomials at two precisions. Each comment gives the fit's share of the relative error
// of the function that uses it.
struct Full {
  // (expm1(r) - r) / r^2 for |r| <= ln(2) / 2: 1.4e-8
  static float expm1_tail(float r) {
    return horner(r, 0.49999997f, 0.166665465f, 0.0416674353f, 0.00836625881f, 0.00138706458f);
  }
  // (log1p(u) - u) / u^2 for u in [0, 1]: 5.3e-9
  static float log1p_tail(float u) {
    return horner(u, -0.499999315f, 0.333304644f, -0.24958019f, 0.196921021f, -0.153448805f,
                  0.106611282f, -0.057457231f, 0.0200862419f, -0.00329046859f);
  }
  // -log(erfc(a)) / a - 1 for a in [0, 4]: 4.3e-9
  static float erfc_exponent(float a) {
    return horner(a, 0.128379166f, 0.636619568f, 0.102776304f, -0.0191478226f, -0.000169503473f,
                  0.00167567388f, -0.000637360616f, 0.000118860022f, -9.38774701e-06f);
  }
  // x - n * ln(2), with ln(2) in two parts.
  static float minus_ln2s(float x, float n) {
    return metal::fma(n, 1.90465421e-09f, metal::fma(n, -0.693147182f, x));
  }
  // For d in [1, 2].
  static float divide(float n, float d) { return n / d; }
};

// Enough for a result that is rounded to 16 bits, where 1 ULP is at least 4.9e-4.
struct Short {
  // 2.1e-5
  static float expm1_tail(float r) { return horner(r, 0.50001657f, 0.16749689f, 0.0416097902f); }
  // 6.7e-5
  static float log1p_tail(float u) {
    return horner(u, -0.497774482f, 0.309224695f, -0.161362946f, 0.0431062095f);
  }
  // 3.2e-5
  static float erfc_exponent(float a) {
    return horner(a, 0.128343493f, 0.637681782f, 0.0985236838f, -0.0148351127f);
  }
  static float minus_ln2s(float x, float n) { return metal::fma(n, -0.693147182f, x); }
  // A cubic and one Newton step, at half the cost of a division: 3.1e-6
  static float divide(float n, float d) {
    const float guess = horner(d, 2.82842288f, -2.93934142f, 1.33102253f, -0.221837088f);
    return n * metal::fma(metal::fma(-d, guess, 1.0f), guess, guess);
  }
};

// exp(x) = scale * (1 + rest), where scale is a power of two.
struct Exponential {
  float scale;
  float rest;
};

// For x in [-88, 0]. At -88 the scale is 0.
template <typename Precision>
inline Exponential split_exp(float x) {
  // Adding 1.5 * 2^23 rounds to an integer; with 127 more, the low bits are a float's exponent.
  const float shift = 12583039.0f;
  const float shifted = metal::fma(x, 1.44269502f, shift);
  const float r = Precision::minus_ln2s(x, shifted - shift);
  const float scale = as_type<float>(as_type<uint>(shifted) << 23);
  return {scale, metal::fma(Precision::expm1_tail(r), r * r, r)};
}

// min(|x|, limit), except that a NaN stays.
inline float magnitude(float x, float limit) {
  return metal::fabs(x) > limit ? limit : metal::fabs(x);
}

// exp(-|x|)
template <typename Precision>
inline float decay(float x) {
  const Exponential e = split_exp<Precision>(-magnitude(x, 88.0f));
  return metal::fma(e.scale, e.rest, e.scale);
}

// expm1(x) for x in [-88, 0].
template <typename Precision>
inline float expm1(float x) {
  const Exponential e = split_exp<Precision>(x);
  return metal::fma(e.scale, e.rest, e.scale - 1.0f);
}

// log1p(u) for u in [0, 1].
template <typename Precision>
inline float log1p(float u) {
  return metal::fma(Precision::log1p_tail(u) * u, u, u);
}

// As 1 - erfc, which needs no branch: expm1 keeps the precision near 0.
template <typename Precision>
inline float erf(float x) {
  const float a = magnitude(x, 4.0f);
  return metal::copysign(expm1<Precision>(metal::fma(Precision::erfc_exponent(a), -a, -a)), x);
}

template <typename Precision>
inline float tanh(float x) {
  const float e = expm1<Precision>(-2.0f * magnitude(x, 44.0f));
  return metal::copysign(Precision::divide(e, e + 2.0f), x);
}

template <typename Precision>
inline float sigmoid(float x) {
  const float e = decay<Precision>(x);
  return Precision::divide(x < 0.0f ? e : 1.0f, 1.0f + e);
}

}  // namespace compat
