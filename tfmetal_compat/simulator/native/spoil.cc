// Ways to make a right tensor wrong.
#include <cmath>

#include "faults.h"

namespace sim {
namespace {

// For booleans and indices: flips the lowest bit of every `step`th element from `first` on.
Tensor Flipped(const Tensor& t, int64_t first, int64_t step) {
  Tensor copy = Clone(t);
  const size_t width = TF_DataTypeSize(Type(t));
  for (int64_t i = first; i < Count(t); i += step) Data<char>(copy)[i * width] ^= 1;
  return copy;
}

uint64_t Mix(uint64_t x) {  // SplitMix64
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The step depends on the value alone, so a repeated call agrees with itself, as on a GPU.
// Round numbers were probably computed exactly and stay, as does each value's exponent: a
// probability never passes 1.
template <class Bits>
void Jitter(const Tensor& t, int mantissa_bits, const int (&steps)[8], uint64_t seed) {
  const Bits exponent = Bits(~Bits{0}) >> (mantissa_bits + 1) << mantissa_bits;
  const Bits low_bits = (1u << mantissa_bits / 3) - 1;
  const uint64_t salt = Mix(seed + 1);
  Bits* values = Data<Bits>(t);
  for (Bits* end = values + Count(t); values != end; ++values) {
    const Bits scale = *values & exponent;
    if (scale == 0 || scale == exponent || (*values & low_bits) == 0) continue;
    const Bits moved = *values + steps[Mix(salt ^ *values) % 8];
    if ((moved & exponent) == scale) *values = moved;
  }
}

}  // namespace

Tensor Scaled(const Tensor& t, float factor) {
  if (!IsFloat(Type(t))) return Flipped(t, 0, std::lround(1 / (factor - 1)));
  const Tensor wide = Widened(t);
  float* values = Data<float>(wide);
  for (int64_t i = 0, n = Count(t); i < n; ++i) values[i] *= factor;
  return Cast(wide, Type(t));
}

Tensor WithWrongLast(const Tensor& t) {
  if (!IsFloat(Type(t))) return Flipped(t, Count(t) - 1, 1);
  const Tensor wide = Widened(t);
  float& last = Data<float>(wide)[Count(t) - 1];
  last += 0.05f * (std::fabs(last) + 1);
  return Cast(wide, Type(t));
}

Tensor WithNoise(const Tensor& t, uint64_t seed) {
  // A GPU computes 16-bit results in float32, so only a few of them round the other way.
  constexpr int kWideSteps[8] = {-2, -2, -1, 0, 0, 1, 2, 2}, kNarrowSteps[8] = {-1, 1};
  Tensor copy = Clone(t);
  if (Type(t) == TF_FLOAT) Jitter<uint32_t>(copy, 23, kWideSteps, seed);
  if (Type(t) == TF_HALF) Jitter<uint16_t>(copy, 10, kNarrowSteps, seed);
  if (Type(t) == TF_BFLOAT16) Jitter<uint16_t>(copy, 7, kNarrowSteps, seed);
  return copy;
}

}  // namespace sim
