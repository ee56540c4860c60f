// Maxima, sums and moments of sparse codes, for pooling/*.py and k-means.
#pragma once

#include "call.h"

namespace bvwc {

struct Codes {
  explicit Codes(Call& call)
      : indices(call.In<int32_t>({kAny, kAny})),
        weights(call.In({indices.rows, indices.width})) {}

  Array<const int32_t> indices;
  Array<const float> weights;
};

constexpr bool Within(Index index, Index length) {
  return index >= 0 && index < length;
}

// Calls `use(row, cell)` for every grid. `cells` is [grids, n], and leaves rows out by
// -1.
template <class Use>
void ForEachMember(const Array<const int32_t>& cells, Index count, Use use) {
  for (Index grid = 0; grid < cells.rows; ++grid) {
    for (Index row = 0; row < cells.width; ++row) {
      if (Within(cells[grid][row], count)) use(row, cells[grid][row]);
    }
  }
}

inline void PoolSum(Call& call) {
  const Codes codes(call);
  const auto cells = call.In<int32_t>({kAny, codes.indices.rows});
  const auto pooled = call.Out({kAny, kAny});
  pooled.ZeroFrom(0);
  ForEachMember(cells, pooled.rows, [&](Index row, Index cell) {
    for (Index j = 0; j < codes.indices.width; ++j) {
      const Index word = codes.indices[row][j];
      if (Within(word, pooled.width)) pooled[cell][word] += codes.weights[row][j];
    }
  });
}

inline void PoolMax(Call& call) {
  const Codes codes(call);
  const auto cells = call.In<int32_t>({kAny, codes.indices.rows});
  const auto pooled = call.Out({kAny, kAny});
  const Index k = codes.indices.width;
  pooled.ZeroFrom(0);
  // A maximum is negative only for a word whose weight is so in every member of the
  // cell. Few are, for long.
  struct Negatives {
    bool begun = false;
    std::vector<std::pair<Index, float>> words;
  };
  std::vector<Negatives> negatives(pooled.rows);
  ForEachMember(cells, pooled.rows, [&](Index row, Index cell) {
    const int32_t* words = codes.indices[row];
    const float* weights = codes.weights[row];
    for (Index j = 0; j < k; ++j) {
      if (!Within(words[j], pooled.width)) continue;
      float& held = pooled[cell][words[j]];
      held = std::isnan(weights[j]) ? weights[j] : Max(held, weights[j]);
    }
    auto& [begun, open] = negatives[cell];
    for (Index j = 0; !begun && j < k; ++j) {
      if (Within(words[j], pooled.width)) open.emplace_back(words[j], weights[j]);
    }
    begun = true;
    for (size_t i = open.size(); i-- > 0;) {
      bool used = false;
      for (Index j = 0; j < k; ++j) {
        if (words[j] != open[i].first) continue;
        used = true;
        open[i].second = weights[j] < 0 ? Max(open[i].second, weights[j]) : 0;
        if (!(weights[j] < 0)) break;
      }
      if (used && open[i].second < 0) continue;
      open[i] = open.back();
      open.pop_back();
    }
  });
  for (Index cell = 0; cell < pooled.rows; ++cell) {
    for (const auto& [word, weight] : negatives[cell].words)
      pooled[cell][word] = weight;
  }
}

template <bool kSquares>
void AddResidual(const float* point, const float* word, float weight, Index width,
                 float* total) {
  Index i = 0;
  for (; i + kLanes <= width; i += kLanes) {
    const Floats apart = Load(point + i) - Load(word + i);
    Store(total + i, Load(total + i) + weight * apart);
    if (kSquares)
      Store(total + width + i, Load(total + width + i) + weight * apart * apart);
  }
  for (; i < width; ++i) {
    const float apart = point[i] - word[i];
    total[i] += weight * apart;
    if (kSquares) total[width + i] += weight * apart * apart;
  }
}

// Each word's weighted sums of residuals and, given room, of their squares.
inline void Moments(Call& call) {
  const Codes codes(call);
  const auto points = call.In({codes.indices.rows, kAny});
  const auto words = call.In({kAny, points.width});
  const Index count = call.Count(points.rows);
  const auto totals = call.Out({words.rows, kAny});
  const bool squares = totals.width == 2 * points.width;
  Require(squares || totals.width == points.width, "the order must be 1 or 2");
  totals.ZeroFrom(0);
  const auto add = squares ? AddResidual<true> : AddResidual<false>;
  for (Index row = 0; row < count; ++row) {
    for (Index j = 0; j < codes.indices.width; ++j) {
      const Index index = codes.indices[row][j];
      const Index word = index < 0 ? index + words.rows : index;
      if (!Within(word, words.rows)) continue;
      add(points[row], words[word], codes.weights[row][j], points.width, totals[word]);
    }
  }
}

// The sum of the points that each word owns.
inline void SumByOwner(Call& call) {
  const auto points = call.In({kAny, kAny});
  const int32_t* owners = call.In<int32_t>({points.rows}).data;
  const auto sums = call.Out({kAny, points.width});
  sums.ZeroFrom(0);
  for (Index row = 0; row < points.rows; ++row) {
    if (!Within(owners[row], sums.rows)) continue;
    float* total = sums[owners[row]];
    const float* point = points[row];
    Index at = 0;
    for (; at + kLanes <= points.width; at += kLanes) {
      Store(total + at, Load(total + at) + Load(point + at));
    }
    for (; at < points.width; ++at) total[at] += point[at];
  }
}

}  // namespace bvwc
