// The element types. Arithmetic is always float; a format turns its bits into one and back.
#pragma once

#include "launch.h"
#include "maths.h"

namespace compat {

struct Float32 {
  typedef uint Bits;
  typedef Full Precision;
  static float decode(Bits bits) { return as_type<float>(bits); }
  static Bits encode(float x) { return as_type<uint>(x); }
};

struct Float16 {
  typedef ushort Bits;
  typedef Short Precision;
  static float decode(Bits bits) { return float(as_type<half>(bits)); }
  static Bits encode(float x) { return as_type<ushort>(half(x)); }
};

// By hand, since Metal's own bfloat needs macOS 14.
struct BFloat16 {
  typedef ushort Bits;
  typedef Short Precision;
  static float decode(Bits bits) { return as_type<float>(uint(bits) << 16); }
  static Bits encode(float x) {
    const uint bits = as_type<uint>(x);
    const uint nearest_even = bits + 0x7fffu + ((bits >> 16) & 1u);
    return Bits((metal::isnan(x) ? 0x7fc00000u : nearest_even) >> 16);
  }
};

// The elements of one wide load, each in its lane.
template <typename Format>
struct Pack {
  typedef typename Format::Bits Bits;
  enum { kLanes = kPackBytes / sizeof(Bits), kPerWord = kLanes / 4, kWidth = 8 * sizeof(Bits) };

  static uint4 load(device const Bits* data, ulong pack) {
    return reinterpret_cast<device const uint4*>(data)[pack];
  }
  static void store(device Bits* data, ulong pack, uint4 words) {
    reinterpret_cast<device uint4*>(data)[pack] = words;
  }
  static Bits get(uint4 words, int lane) {
    return Bits(words[lane / kPerWord] >> (lane % kPerWord * kWidth));
  }
  // The lane must still be zero.
  static void put(thread uint4& words, int lane, Bits bits) {
    words[lane / kPerWord] |= uint(bits) << (lane % kPerWord * kWidth);
  }
  static uint4 zeros() {
    const uint4 words = {0u, 0u, 0u, 0u};
    return words;
  }
};

}  // namespace compat
