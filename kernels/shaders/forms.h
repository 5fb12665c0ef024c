// The three forms of kernel. A form says what goes with an element of the first input, alone
// (`second`) or a pack at a time (`second_pack`), and how the two reach the functor (`apply`).
#pragma once

#include "formats.h"

namespace compat {

// op(a)
template <typename Format, typename Op>
struct Unary {
  typedef typename Format::Bits Bits;
  static Bits second(device const Bits*, ulong, constant Params&) { return Bits(0); }
  static uint4 second_pack(device const Bits*, ulong, constant Params&) {
    return Pack<Format>::zeros();
  }
  static float apply(float a, float, float alpha) { return Op::apply(a, alpha); }
};

// op(a, b)
template <typename Format, typename Op>
struct Binary {
  typedef typename Format::Bits Bits;
  static Bits second(device const Bits* b, ulong index, constant Params&) { return b[index]; }
  static uint4 second_pack(device const Bits* b, ulong pack, constant Params&) {
    return Pack<Format>::load(b, pack);
  }
  static float apply(float a, float b, float alpha) { return Op::apply(a, b, alpha); }
};

// The bias of each lane of a pack. Index is the narrowest type that can count the elements.
template <typename Format, typename Index>
inline uint4 gather_bias(device const typename Format::Bits* bias, Index pack, Index channels,
                         Index run) {
  typedef Pack<Format> P;
  const Index lanes = P::kLanes;
  if (run == 1 && channels % lanes == 0) return P::load(bias, pack % (channels / lanes));
  Index offset = pack * lanes % run;
  Index channel = pack * lanes / run % channels;
  uint4 words = P::zeros();
  if (run - offset >= lanes) {
    const typename Format::Bits shared = bias[channel];
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) P::put(words, lane, shared);
    return words;
  }
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) {
    P::put(words, lane, bias[channel]);
    if (++offset == run) {
      offset = 0;
      if (++channel == channels) channel = 0;
    }
  }
  return words;
}

// op(a + bias). The sum is rounded as BiasAdd would round it, so fusing changes no bit.
template <typename Format, typename Op>
struct Biased {
  typedef typename Format::Bits Bits;
  static Bits second(device const Bits* bias, ulong index, constant Params& params) {
    return bias[index / params.run % params.channels];
  }
  static uint4 second_pack(device const Bits* bias, ulong pack, constant Params& params) {
    // GPUs emulate 64-bit division, at several times the cost of the rest of the kernel.
    if (params.count >> 32 != 0) {
      return gather_bias<Format, ulong>(bias, pack, params.channels, params.run);
    }
    return gather_bias<Format, uint>(bias, uint(pack), uint(params.channels), uint(params.run));
  }
  static float apply(float a, float bias, float alpha) {
    return Op::apply(Format::decode(Format::encode(a + bias)), alpha);
  }
};

}  // namespace compat
