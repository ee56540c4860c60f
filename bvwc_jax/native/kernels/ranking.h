// Keeps the k nearest of the words that have been measured.
#pragma once

#include "simd.h"

namespace bvwc {

// The bits of a squared distance, then a word. So NaN comes last, and ties go to the
// first word. It is an ordinary double, because those have minima without a branch.
using Key = double;

constexpr uint64_t kLeastNormal = uint64_t{1} << 52;
constexpr uint32_t kLow31 = 0x7fffffff;

inline Key KeyOf(float distance, Index word) {
  return Bits<Key>((uint64_t{Bits<uint32_t>(distance) & kLow31} << 31 | word) +
                   kLeastNormal);
}

inline float DistanceOf(Key key) {
  return Bits<float>(static_cast<uint32_t>((Bits<uint64_t>(key) - kLeastNormal) >> 31));
}

inline int32_t WordOf(Key key) {
  return static_cast<int32_t>(Bits<uint64_t>(key) & kLow31);
}

// After every real key.
inline Key NoKey() { return KeyOf(Bits<float>(kLow31), kLow31); }

template <Index kMost>
void KeepFew(const Key* keys, Index count, Key* best, Index k) {
  std::array<Key, kMost> held{};
  for (Index j = 0; j < kMost; ++j) held[j] = j < k ? best[j] : NoKey();
  for (Index i = 0; i < count; ++i) {
#pragma GCC unroll 8
    for (Index j = kMost - 1; j > 0; --j)
      held[j] = Min(held[j], Max(held[j - 1], keys[i]));
    held[0] = Min(held[0], keys[i]);
  }
  for (Index j = 0; j < kMost; ++j) {
    if (j < k) best[j] = held[j];
  }
}

// Merges keys into the k `best`, which are in order.
inline void KeepBest(const Key* keys, Index count, Key* best, Index k) {
  if (k == 1) return KeepFew<1>(keys, count, best, k);
  if (k <= 5) return KeepFew<5>(keys, count, best, k);
  for (Index i = 0; i < count; ++i) {
    Index place = k - 1;
    if (keys[i] >= best[place]) continue;
    for (; place > 0 && keys[i] < best[place - 1]; --place)
      best[place] = best[place - 1];
    best[place] = keys[i];
  }
}

}  // namespace bvwc
