// Squared distances between points of whole numbers, modulo 2^16.
//
// The words are bytes (their values plus kZero) in panels, laid out for the one
// instruction that multiplies kGroup values of a point with those of a vector of words.
#pragma once

#include "simd.h"

namespace bvwc {

#if defined(__AVX512VNNI__) || defined(BVWC_EMULATE_VNNI)
constexpr Index kGroup = 4;
using Sums = Uints;
#elif defined(__AVX2__)
constexpr Index kGroup = 2;
using Sums = Shorts;
#else
constexpr Index kGroup = 1;
using Sums = Shorts;
#endif

constexpr Index kShorts = kBytes / 2;
constexpr Index kSumBytes = kGroup == 4 ? 4 : 2;
constexpr Index kPanel = kWide * kBytes / kSumBytes;
constexpr int kZero = 128;
// Two products are added in 16 bits, so a point's neighbouring values share a limit.
constexpr bool kLimitsPairs = kGroup == 2;

inline Sums MultiplyAdd(Sums sums, Sums words, Sums point) {
#if defined(BVWC_EMULATE_VNNI)
  for (int shift = 0; shift < 32; shift += 8) {
    const Ints values = Bits<Ints>(point << (24 - shift)) >> 24;
    sums += (words >> shift & 0xff) * Bits<Uints>(values);
  }
  return sums;
#elif defined(__AVX512VNNI__)
  return Bits<Sums>(_mm512_dpbusd_epi32(Bits<__m512i>(sums), Bits<__m512i>(words),
                                        Bits<__m512i>(point)));
#elif defined(__AVX512BW__)
  return sums +
         Bits<Sums>(_mm512_maddubs_epi16(Bits<__m512i>(words), Bits<__m512i>(point)));
#elif defined(__AVX2__)
  return sums +
         Bits<Sums>(_mm256_maddubs_epi16(Bits<__m256i>(words), Bits<__m256i>(point)));
#else
  return sums + words * point;
#endif
}

// The upper half of each product.
inline Shorts MultiplyHigh(Shorts a, Shorts b) {
#if defined(__AVX512BW__)
  return Bits<Shorts>(_mm512_mulhi_epu16(Bits<__m512i>(a), Bits<__m512i>(b)));
#elif defined(__AVX2__)
  return Bits<Shorts>(_mm256_mulhi_epu16(Bits<__m256i>(a), Bits<__m256i>(b)));
#else
  for (Index i = 0; i < kShorts; ++i) a[i] = (uint32_t{a[i]} * b[i]) >> 16;
  return a;
#endif
}

// A bit for each of 64 values that does not exceed the limit.
inline uint64_t AtMost(const uint16_t* values, Shorts limit) {
  uint64_t bits = 0;
#if defined(__AVX512BW__)
  const auto half = [&](Index at) {
    return _mm512_cmpge_epu16_mask(Bits<__m512i>(limit), Load<__m512i>(values + at));
  };
  bits = _mm512_kunpackd(half(32), half(0));
#elif defined(__AVX2__)
  for (Index at = 0; at < 64; at += 32) {
    const __m256i bytes =
        _mm256_packs_epi16(Bits<__m256i>(Load<Shorts>(values + at) <= limit),
                           Bits<__m256i>(Load<Shorts>(values + at + 16) <= limit));
    const int half = _mm256_movemask_epi8(_mm256_permute4x64_epi64(bytes, 0xd8));
    bits |= uint64_t{static_cast<uint32_t>(half)} << at;
  }
#else
  for (Index at = 0; at < 64; at += kShorts) {
    const auto halves =
        Bits<std::array<uint64_t, 2> >(Load<Shorts>(values + at) <= limit);
    if ((halves[0] | halves[1]) == 0) continue;
    for (Index i = at; i < at + kShorts; ++i) {
      bits |= static_cast<uint64_t>(values[i] <= limit[0]) << i;
    }
  }
#endif
  return bits;
}

// Where a word's first group lies in its panel, in bytes. Groups are kWide vectors
// apart.
constexpr Index PlaceInPanel(Index word) {
  if (kGroup < 4) return 2 * word;
  // Even and odd words fill two vectors of sums, which then interleave.
  return (word / kShorts * 2 + word % 2) * kBytes + word % kShorts / 2 * 4;
}

// A group of a point's values, repeated to fill 32 bits.
inline uint32_t Operand(const int8_t* values) {
  if (kGroup == 4) return Load<uint32_t>(values);
  const auto half =
      kGroup == 2 ? Load<uint16_t>(values) : static_cast<uint16_t>(values[0]);
  return half * 0x10001U;
}

// The estimate for a word is start + factor x its squared norm / 2^16 + the product.
struct Rounded {
  const uint32_t* operands;
  uint32_t start;   // Twice 16 bits.
  uint32_t factor;  // The same.
};

// Writes a row of `stride` estimates for each of kPoints points.
template <Index kPoints>
void Estimate(const Rounded* points, Index groups, const uint8_t* panels,
              const uint16_t* norms, Index words, uint16_t* estimates, Index stride) {
  for (Index first = 0; first < words; first += kPanel) {
    const auto base = [&](Index p, Index v) {
      return Bits<Shorts>(Splat<Uints>(points[p].start)) +
             MultiplyHigh(Load<Shorts>(norms + first + v * kShorts),
                          Bits<Shorts>(Splat<Uints>(points[p].factor)));
    };
    std::array<std::array<Sums, kWide>, kPoints> sums{};
    if constexpr (kGroup < 4) {
#pragma GCC unroll 32
      for (Index i = 0; i < kPoints * kWide; ++i) {
        sums[i / kWide][i % kWide] = Bits<Sums>(base(i / kWide, i % kWide));
      }
    }
    for (Index group = 0; group < groups; ++group, panels += kWide * kBytes) {
#pragma GCC unroll 8
      for (Index p = 0; p < kPoints; ++p) {
        const auto point = Bits<Sums>(Splat<Uints>(points[p].operands[group]));
#pragma GCC unroll 4
        for (Index v = 0; v < kWide; ++v) {
          sums[p][v] = MultiplyAdd(sums[p][v], Load<Sums>(panels + v * kBytes), point);
        }
      }
    }
#pragma GCC unroll 8
    for (Index p = 0; p < kPoints; ++p) {
#pragma GCC unroll 4
      for (Index v = 0; v < kPanel / kShorts; ++v) {
        auto product = Bits<Shorts>(sums[p][v]);
        if constexpr (kGroup == 4) {
          product = base(p, v) + Bits<Shorts>((Bits<Uints>(sums[p][2 * v]) & 0xffff) |
                                              Bits<Uints>(sums[p][2 * v + 1]) << 16);
        }
        Store(estimates + p * stride + first + v * kShorts, product);
      }
    }
  }
}

}  // namespace bvwc
