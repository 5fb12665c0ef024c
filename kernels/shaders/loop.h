// The index loop that every kernel shares. It is right for any count and any number of threads.
#pragma once

#include "formats.h"

namespace compat {

template <typename Format, typename Form>
struct Loop {
  typedef typename Format::Bits Bits;
  typedef Pack<Format> P;

  static Bits element(Bits a, Bits b, float alpha) {
    return Format::encode(Form::apply(Format::decode(a), Format::decode(b), alpha));
  }

  static uint4 elements(uint4 a, uint4 b, float alpha) {
    uint4 words = P::zeros();
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) {
      P::put(words, lane, element(P::get(a, lane), P::get(b, lane), alpha));
    }
    return words;
  }

  static void run(device const Bits* a, device const Bits* b, device Bits* out,
                  constant Params& params, uint id, uint threads) {
    const ulong packs = params.count / ulong(P::kLanes);
    if (id < packs) {
      // The next pack is fetched before this one is computed, which hides the memory's latency.
      uint4 next_a = P::load(a, id);
      uint4 next_b = Form::second_pack(b, id, params);
      for (ulong pack = id; pack < packs; pack += threads) {
        const uint4 this_a = next_a;
        const uint4 this_b = next_b;
        if (pack + threads < packs) {
          next_a = P::load(a, pack + threads);
          next_b = Form::second_pack(b, pack + threads, params);
        }
        P::store(out, pack, elements(this_a, this_b, params.alpha));
      }
    }
    for (ulong i = packs * ulong(P::kLanes) + id; i < params.count; i += threads) {
      out[i] = element(a[i], Form::second(b, i, params), params.alpha);
    }
  }
};

}  // namespace compat
