// The weights of soft assignment, LLC and a mixture's posteriors: coding/*.py.
#pragma once

#include <limits>

#include "call.h"
#include "matrix.h"

namespace bvwc {

// For values up to 0, to a relative 2e-7. Below -87 it gives 0.
inline Floats Exp(Floats value) {
  const Floats power = Round(Max(value, Splat<Floats>(-88.0F)) * 1.44269504F);
  const Floats rest = value - power * 0.693359375F + power * 2.12194440e-4F;
  Floats series = Splat<Floats>(1.0F / 5040);
  for (const float term :
       {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * rest + term;
  }
  // Adding 2^23 leaves the exponent in the low bits.
  const auto scale = Bits<Floats>(Bits<Uints>(power + (127.0F + 8388608.0F)) << 23);
  return value < -87.0F ? Floats{} : series * scale;
}

// Each of the `values` holds one column of kLanes rows, from `top` on.
inline void StoreShares(const Buffer<Floats>& values, Index top,
                        const Array<float>& weights) {
  Floats total{};
  for (const Floats& value : values) total += value;
  for (Index j = 0; j < weights.width; ++j) {
    const Floats share = values[j] / total;
    for (Index lane = 0; lane < std::min(kLanes, weights.rows - top); ++lane) {
      weights[top + lane][j] = share[lane];
    }
  }
}

// Turns each row of logits into its softmax.
inline void Softmax(const Array<float>& weights) {
  Buffer<Floats> values(weights.width);
  for (Index top = 0; top < weights.rows; top += kLanes) {
    for (Index lane = 0; lane < std::min(kLanes, weights.rows - top); ++lane) {
      for (Index j = 0; j < weights.width; ++j)
        values[j][lane] = weights[top + lane][j];
    }
    auto largest = Splat<Floats>(-std::numeric_limits<float>::infinity());
    for (const Floats& value : values) largest = Max(largest, value);
    for (Floats& value : values) value = Exp(value - largest);
    StoreShares(values, top, weights);
  }
}

inline void SoftAssignment(Call& call) {
  const auto points = call.In({kAny, kAny});
  const auto words = call.In({kAny, points.width});
  const auto indices = call.In<int32_t>({points.rows, kAny});
  const float theta = call.Scalar();
  const bool squared = call.Scalar<bool>();
  const auto weights = call.Out({points.rows, indices.width});
  Require(words.rows > 0, "there are no words");
  for (Index row = 0; row < points.rows; ++row) {
    for (Index j = 0; j < indices.width; ++j) {
      const float* word = words.Clipped(indices[row][j]);
      const float distance = SquaredDistance(points[row], word, points.width);
      weights[row][j] = -theta * (squared ? distance : std::sqrt(distance + 1e-30F));
    }
  }
  Softmax(weights);
}

// Solves gram x solution = 1 in each lane, from the upper triangle, which it spoils.
inline void SolveForOnes(Buffer<Floats>& gram, Buffer<Floats>& solution) {
  const auto k = static_cast<Index>(solution.size());
  std::fill(solution.begin(), solution.end(), Splat<Floats>(1.0F));
  for (Index pivot = 0; pivot < k; ++pivot) {
    for (Index i = pivot + 1; i < k; ++i) {
      const Floats factor = gram[pivot * k + i] / gram[pivot * k + pivot];
      for (Index j = i; j < k; ++j) gram[i * k + j] -= factor * gram[pivot * k + j];
      solution[i] -= factor * solution[pivot];
    }
  }
  for (Index i = k - 1; i >= 0; --i) {
    for (Index j = i + 1; j < k; ++j) solution[i] -= gram[i * k + j] * solution[j];
    solution[i] /= gram[i * k + i];
  }
}

// Under the shift-invariant constraint.
inline void Llc(Call& call) {
  const auto points = call.In({kAny, kAny});
  const auto words = call.In({kAny, points.width});
  const auto indices = call.In<int32_t>({points.rows, kAny});
  const float ridge = call.Scalar();
  const float floor = call.Scalar();
  const auto weights = call.Out({points.rows, indices.width});
  Require(words.rows > 0, "there are no words");
  const Index k = indices.width;
  Matrix shifted(k, points.width);
  Buffer<Floats> gram(k * k);
  Buffer<Floats> solution(k);
  for (Index top = 0; top < points.rows; top += kLanes) {
    for (Index lane = 0; lane < std::min(kLanes, points.rows - top); ++lane) {
      for (Index j = 0; j < k; ++j) {
        const float* word = words.Clipped(indices[top + lane][j]);
        Subtract(word, points[top + lane], points.width, shifted[j]);
      }
      for (Index i = 0; i < k; ++i) {
        Index j = i;
        for (; j + 4 <= k; j += 4) {
          const auto products = Dots4(shifted[i], shifted[j], shifted.stride());
          for (Index n = 0; n < 4; ++n) gram[i * k + j + n][lane] = products[n];
        }
        for (; j < k; ++j) {
          gram[i * k + j][lane] = Dot(shifted[i], shifted[j], shifted.stride());
        }
      }
    }
    Floats trace{};
    for (Index i = 0; i < k; ++i) trace += gram[i * k + i];
    for (Index i = 0; i < k; ++i) gram[i * k + i] += ridge * trace + floor;
    SolveForOnes(gram, solution);
    StoreShares(solution, top, weights);
  }
}

// Writes where the k largest of a padded row lie, largest first.
inline void RankScores(const float* scores, Index length, Buffer<Uints>& keys, Index k,
                       int32_t* indices) {
  const auto vectors = static_cast<Index>(keys.size());
  Floats largest = Load(scores);
  for (Index v = 1; v < vectors; ++v) largest = Max(largest, Load(scores + v * kLanes));
  const float top = Largest(largest);
  // With its place in its low bits, a score is unique and a minimum finds both.
  const uint32_t low = (uint32_t{2} << (31 - __builtin_clz(length))) - 1;
  Uints places{};
  for (Index lane = 0; lane < kLanes; ++lane) places[lane] = lane;
  for (Index v = 0; v < vectors; ++v, places += kLanes) {
    const Uints key =
        (Bits<Uints>(top - Load(scores + v * kLanes) + 1) & ~low) | places;
    keys[v] = places < static_cast<uint32_t>(length) ? key : ~Uints{};
  }
  uint32_t next = 0;
  for (Index j = 0; j < k; ++j) {
    Uints ahead = ~Uints{};
    for (const Uints& key : keys) ahead = Min(ahead, key - next);
    next += Smallest(ahead);
    indices[j] = static_cast<int32_t>(std::min<Index>(next++ & low, length - 1));
  }
}

// The scores are [x, x^2] x slopes + offsets, where x is a point less the centre.
inline void Posteriors(Call& call) {
  const auto points = call.In({kAny, kAny});
  const auto centre = call.In({points.width});
  const auto slopes = call.In({2 * points.width, kAny});
  const auto offsets = call.In({slopes.width});
  const auto indices = call.Out<int32_t>({points.rows, kAny});
  const auto weights = call.Out({points.rows, indices.width});
  const Index length = slopes.width;
  Require(indices.width > 0 && indices.width <= length, "k is out of range");

  constexpr Index kBlock = 4 * kRows;
  const Matrix matrix(slopes.data, slopes.rows, length);
  Buffer<float> added(matrix.stride(), -std::numeric_limits<float>::infinity());
  std::copy_n(offsets.data, length, added.data());
  Matrix powers(kBlock, slopes.rows);
  Matrix scores(kBlock, length);
  Buffer<Uints> keys(scores.stride() / kLanes);
  for (Index top = 0; top < points.rows; top += kBlock) {
    const Index rows = std::min(kBlock, points.rows - top);
    for (Index i = 0; i < rows; ++i) {
      float* own = powers[i];
      Subtract(points[top + i], centre.data, points.width, own);
      for (Index j = 0; j < points.width; ++j) own[points.width + j] = own[j] * own[j];
    }
    Multiply(powers, rows, matrix, scores);
    for (Index i = 0; i < rows; ++i) {
      float* own = scores[i];
      for (Index at = 0; at < scores.stride(); at += kLanes) {
        Store(own + at, Load(own + at) + Load(&added[at]));
      }
      RankScores(own, length, keys, indices.width, indices[top + i]);
      for (Index j = 0; j < indices.width; ++j) {
        weights[top + i][j] = own[indices[top + i][j]];
      }
    }
  }
  Softmax(weights);
}

}  // namespace bvwc
