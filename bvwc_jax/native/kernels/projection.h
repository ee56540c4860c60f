// A run of passive-aggressive steps: the inner scan of codebooks/projection.py.
#pragma once

#include "call.h"
#include "matrix.h"

namespace bvwc {

inline void PassiveAggressive(Call& call) {
  const auto start = call.In({kAny, kAny});
  const auto descriptors = call.In({kAny, start.rows});
  const auto words = call.In({kAny, start.width});
  const auto triplets = call.In<int32_t>({kAny, 3});
  const float margin = call.Scalar();
  const float aggressiveness = call.Scalar();
  const auto learned = call.Out({start.rows, start.width});
  const auto losses = call.Out({triplets.rows});
  Require(descriptors.rows > 0 && words.rows > 0, "there is nothing to learn from");

  // Most steps change nothing, so a few are projected at once, and again after a
  // change.
  constexpr Index kAhead = 4 * kRows;
  Matrix projection(start.data, start.rows, start.width);
  Matrix batch(kRows, start.rows);
  Matrix projected(kRows, start.width);
  Matrix difference(1, start.width);
  Index fetched = 0;
  for (Index step = 0; step < triplets.rows;) {
    for (; fetched < std::min(step + kAhead, triplets.rows); ++fetched) {
      const float* descriptor = descriptors.Clipped(triplets[fetched][0]);
      for (Index at = 0; at < start.rows; at += 16) __builtin_prefetch(descriptor + at);
    }
    const Index rows = std::min(kRows, triplets.rows - step);
    for (Index i = 0; i < rows; ++i) {
      std::copy_n(descriptors.Clipped(triplets[step + i][0]), start.rows, batch[i]);
    }
    Multiply(batch, rows, projection, projected);
    for (Index i = 0; i < rows; ++i) {
      const float* positive = words.Clipped(triplets[step][1]);
      const float* negative = words.Clipped(triplets[step][2]);
      Subtract(positive, negative, start.width, difference[0]);
      const float loss = margin + SquaredDistance(projected[i], positive, start.width) -
                         SquaredDistance(projected[i], negative, start.width);
      losses.data[step++] = loss < 0 ? 0 : loss;
      if (!(loss > 0)) continue;
      const float size = 4 * Dot(batch[i], batch[i], batch.stride()) *
                         Dot(difference[0], difference[0], difference.stride());
      const float beta = std::min(aggressiveness, loss / (size + 1e-30F));
      for (Index row = 0; row < start.rows; ++row) {
        for (Index at = 0; at < projection.stride(); at += kLanes) {
          const Floats change = 2 * beta * batch[i][row] * Load(difference[0] + at);
          Store(projection[row] + at, Load(projection[row] + at) + change);
        }
      }
      break;
    }
  }
  for (Index row = 0; row < start.rows; ++row) {
    std::copy_n(projection[row], start.width, learned[row]);
  }
}

}  // namespace bvwc
