// Vectors as wide as the instruction set that this library is compiled for.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace bvwc {

using Index = int64_t;

#if defined(__AVX512BW__)
constexpr Index kBytes = 64;
#elif defined(__AVX2__)
constexpr Index kBytes = 32;
#else
constexpr Index kBytes = 16;
#endif
constexpr Index kLanes = kBytes / 4;
// A product keeps kRows x kWide vectors in registers.
constexpr Index kRows = 6;
constexpr Index kWide = kBytes == 64 ? 4 : 2;

using Floats = float __attribute__((vector_size(kBytes)));
using Ints = int32_t __attribute__((vector_size(kBytes)));
using Uints = uint32_t __attribute__((vector_size(kBytes)));
using Shorts = uint16_t __attribute__((vector_size(kBytes)));

// Aligns to cache lines, so that no vector straddles two.
template <class T>
struct Aligned {
  using value_type = T;
  static constexpr std::align_val_t kLine{64};

  Aligned() = default;
  template <class U>
  explicit Aligned(const Aligned<U>& /*other*/) {}
  T* allocate(size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), kLine));
  }
  void deallocate(T* data, size_t /*count*/) { ::operator delete(data, kLine); }
  bool operator==(const Aligned& /*other*/) const { return true; }
  bool operator!=(const Aligned& /*other*/) const { return false; }
};

template <class T>
using Buffer = std::vector<T, Aligned<T>>;

constexpr Index RoundUp(Index value, Index step) {
  return (value + step - 1) / step * step;
}

template <class V = Floats>
V Load(const void* source) {
  V value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class V>
void Store(void* target, V value) {
  std::memcpy(target, &value, sizeof value);
}

template <class To, class From>
To Bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return Load<To>(&value);
}

template <class V, class T>
V Splat(T value) {
  return value - V{};
}

template <class V>
V Min(V a, V b) {
  return b < a ? b : a;
}

template <class V>
V Max(V a, V b) {
  return a < b ? b : a;
}

inline Floats Abs(Floats value) {
  return Bits<Floats>(Bits<Uints>(value) & 0x7fffffffU);
}

inline Floats Sqrt(Floats value) {
#if defined(__AVX512BW__)
  return _mm512_maskz_sqrt_ps(0xffff, value);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(value);
#else
  for (Index lane = 0; lane < kLanes; ++lane) value[lane] = std::sqrt(value[lane]);
  return value;
#endif
}

// To the nearest whole number, for sizes below 2^22.
inline Floats Round(Floats value) {
  constexpr float kShift = 12582912.0F;
  return (value + kShift) - kShift;
}

template <class Pick, class V, size_t... kLane>
V Shuffled(V a, V b, std::index_sequence<kLane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::From(kLane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pick::From(kLane)...});
#endif
}

// Lane i of the result is lane Pick::From(i) of a followed by b.
template <class Pick, class V>
V Shuffle(V a, V b) {
  return Shuffled<Pick>(a, b, std::make_index_sequence<sizeof(V) / sizeof(a[0])>());
}

template <int kStep>
struct Swap {
  static constexpr int From(int lane) { return lane ^ kStep; }
};

template <int kHalf>
struct Zip {
  static constexpr int From(int lane) {
    return static_cast<int>(lane / 2 + kHalf * kLanes / 2 + lane % 2 * kLanes);
  }
};

template <int kStep, class V, class Join>
auto Fold(V value, Join join) {
  if constexpr (kStep == 0) {
    return value[0];
  } else {
    return Fold<kStep / 2>(join(value, Shuffle<Swap<kStep>>(value, value)), join);
  }
}

inline float Sum(Floats value) {
  return Fold<kLanes / 2>(value, [](Floats a, Floats b) { return a + b; });
}

inline float Largest(Floats value) {
  return Fold<kLanes / 2>(value, [](Floats a, Floats b) { return Max(a, b); });
}

template <class V>
auto Smallest(V value) {
  constexpr int kHalf = sizeof(V) / sizeof(value[0]) / 2;
  return Fold<kHalf>(value, [](V a, V b) { return Min(a, b); });
}

// Of rows whose length is a multiple of kLanes.
inline float Dot(const float* a, const float* b, Index length) {
  Floats total{};
  for (Index i = 0; i < length; i += kLanes) total += Load(a + i) * Load(b + i);
  return Sum(total);
}

// The sum of each of four vectors.
inline std::array<float, 4> Sums4(const std::array<Floats, 4>& values) {
  const auto halved = [](Floats a, Floats b) {
    return Shuffle<Zip<0>>(a, b) + Shuffle<Zip<1>>(a, b);
  };
  Floats all = halved(halved(values[0], values[2]), halved(values[1], values[3]));
  if constexpr (kLanes > 8) all += Shuffle<Swap<8 % kLanes>>(all, all);
  if constexpr (kLanes > 4) all += Shuffle<Swap<4 % kLanes>>(all, all);
  return {all[0], all[1], all[2], all[3]};
}

// Of one row with four that follow each other, all of a multiple of kLanes.
inline std::array<float, 4> Dots4(const float* row, const float* others, Index length) {
  std::array<Floats, 4> totals{};
  for (Index at = 0; at < length; at += kLanes) {
#pragma GCC unroll 4
    for (Index i = 0; i < 4; ++i)
      totals[i] += Load(row + at) * Load(others + i * length + at);
  }
  return Sums4(totals);
}

// From one point to four others. Each is summed in the same order.
inline std::array<float, 4> SquaredDistances(const float* point,
                                             const std::array<const float*, 4>& others,
                                             Index length) {
  const Index whole = length & -kLanes;
  std::array<Floats, 4> squares{};
  for (Index at = 0; at < whole; at += kLanes) {
#pragma GCC unroll 4
    for (Index i = 0; i < 4; ++i) {
      const Floats apart = Load(point + at) - Load(others[i] + at);
      squares[i] += apart * apart;
    }
  }
  auto totals = Sums4(squares);
  for (Index at = whole; at < length; ++at) {
    for (Index i = 0; i < 4; ++i) {
      totals[i] += (point[at] - others[i][at]) * (point[at] - others[i][at]);
    }
  }
  return totals;
}

inline float SquaredDistance(const float* a, const float* b, Index length) {
  Floats squares{};
  Index at = 0;
  for (; at + kLanes <= length; at += kLanes) {
    const Floats apart = Load(a + at) - Load(b + at);
    squares += apart * apart;
  }
  float total = Sum(squares);
  for (; at < length; ++at) total += (a[at] - b[at]) * (a[at] - b[at]);
  return total;
}

inline void Subtract(const float* a, const float* b, Index length, float* result) {
  Index i = 0;
  for (; i + kLanes <= length; i += kLanes)
    Store(result + i, Load(a + i) - Load(b + i));
  for (; i < length; ++i) result[i] = a[i] - b[i];
}

}  // namespace bvwc
