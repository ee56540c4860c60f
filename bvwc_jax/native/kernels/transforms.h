// RootSIFT, and projection or whitening: descriptors/transforms.py.
#pragma once

#include "call.h"
#include "matrix.h"

namespace bvwc {

inline void RootSift(Call& call) {
  const auto descriptors = call.In({kAny, kAny});
  const Index count = call.Count(descriptors.rows);
  const auto rooted = call.Out({descriptors.rows, descriptors.width});
  const Index width = descriptors.width;
  const Index whole = width / kLanes * kLanes;
  for (Index row = 0; row < count; ++row) {
    const float* own = descriptors[row];
    Floats sizes{};
    for (Index i = 0; i < whole; i += kLanes) sizes += Abs(Load(own + i));
    float total = Sum(sizes);
    float squares = Dot(own, own, whole);
    for (Index i = whole; i < width; ++i) {
      total += std::abs(own[i]);
      squares += own[i] * own[i];
    }
    const float scale = total > 1e-18F ? squares / total : 0;
    for (Index i = 0; i < whole; i += kLanes) {
      const Floats root = Sqrt(Abs(Load(own + i)) * scale);
      Store(rooted[row] + i, Load(own + i) < 0 ? -root : root);
    }
    for (Index i = whole; i < width; ++i) {
      rooted[row][i] = std::copysign(std::sqrt(std::abs(own[i]) * scale), own[i]);
    }
  }
  rooted.ZeroFrom(count);
}

// (descriptors - mean) x matrix, perhaps scaled to length 1, then further columns.
inline void Project(Call& call) {
  const auto descriptors = call.In({kAny, kAny});
  const auto mean = call.In({descriptors.width});
  const auto weights = call.In({descriptors.width, kAny});
  const auto further = call.In({descriptors.rows, kAny});
  const bool normalize = call.Scalar<bool>();
  const Index count = call.Count(descriptors.rows);
  const auto points = call.Out({descriptors.rows, weights.width + further.width});

  constexpr Index kBlock = 4 * kRows;
  const Matrix matrix(weights.data, weights.rows, weights.width);
  Matrix centred(kBlock, descriptors.width);
  Matrix projected(kBlock, weights.width);
  for (Index top = 0; top < count; top += kBlock) {
    const Index rows = std::min(kBlock, count - top);
    for (Index i = 0; i < rows; ++i) {
      Subtract(descriptors[top + i], mean.data, descriptors.width, centred[i]);
    }
    Multiply(centred, rows, matrix, projected);
    for (Index i = 0; i < rows; ++i) {
      float* own = projected[i];
      if (normalize) {
        const float scale = 1 / std::sqrt(Dot(own, own, projected.stride()) + 1e-8F);
        for (Index at = 0; at < projected.stride(); at += kLanes) {
          Store(own + at, Load(own + at) * scale);
        }
      }
      float* end = std::copy_n(own, weights.width, points[top + i]);
      for (Index j = 0; j < further.width; ++j) end[j] = further[top + i][j];
    }
  }
  points.ZeroFrom(count);
}

}  // namespace bvwc
