// A dense grid of patches: descriptors/grid.py, for an image of any size.
#pragma once

#include "maps.h"

namespace bvwc {

// The pixels of one cell along an axis of its patch, and their shares.
struct Cell {
  Index start = 0;
  Index length = 0;
  std::vector<float> shares;
};

inline std::array<Cell, kCells> CellsOf(Index side) {
  std::array<Cell, kCells> cells;
  const float length = static_cast<float>(side) / kCells;
  for (Index i = 0; i < kCells; ++i) {
    const float centre = (static_cast<float>(i) + 0.5F) * length - 0.5F;
    for (Index pixel = 0; pixel < side; ++pixel) {
      const float share = 1 - std::abs(static_cast<float>(pixel) - centre) / length;
      if (share <= 0) continue;
      cells[i].start = pixel - cells[i].length++;
      cells[i].shares.push_back(share);
    }
  }
  return cells;
}

constexpr Index kColumn = kCells * kMaps;
constexpr Index kRun = 4;

// The values of one pixel of two, from each of two cells.
template <int kPixel>
struct Pair {
  static constexpr int From(int lane) {
    return static_cast<int>(lane / kMaps * kLanes + kPixel * kMaps + lane % kMaps);
  }
};

// Sums a patch's rows of maps. For each pixel across, gives its kColumn values.
inline void SumDown(const std::array<Cell, kCells>& cells, const float* const* rows,
                    Index width, float* columns) {
  const auto sum = [rows](const Cell& cell, Index at) {
    std::array<Floats, kRun> sums{};
    for (Index t = 0; t < cell.length; ++t) {
      const float* row = rows[cell.start + t] + at;
#pragma GCC unroll 4
      for (Index v = 0; v < kRun; ++v)
        sums[v] += cell.shares[t] * Load(row + v * kLanes);
    }
    return sums;
  };
  for (Index at = 0; at < width * kMaps; at += kRun * kLanes) {
    for (Index i = 0; i < kCells; i += 2) {
      const auto upper = sum(cells[i], at);
      const auto lower = sum(cells[i + 1], at);
#pragma GCC unroll 4
      for (Index v = 0; v < kRun; ++v) {
        const Index place = v * kLanes;
        float* target =
            columns + at * kCells + place / kMaps * kColumn + place % kMaps + i * kMaps;
        if constexpr (kLanes > kMaps) {
          Store(target, Shuffle<Pair<0>>(upper[v], lower[v]));
          Store(target + kColumn, Shuffle<Pair<1>>(upper[v], lower[v]));
        } else {
          Store(target, upper[v]);
          Store(target + kMaps, lower[v]);
        }
      }
    }
  }
}

// Sums the columns of a row of patches. Several at once keep the adders busy.
inline void SumAcross(const std::array<Cell, kCells>& cells, const float* columns,
                      Index stride, Index patches, Matrix& sums) {
  constexpr Index kVectors = kColumn / kLanes;
  constexpr Index kAtOnce = std::max<Index>(1, 6 / kVectors);
  for (Index first = 0; first < patches; first += kAtOnce) {
    for (Index i = 0; i < kCells; ++i) {
      const Cell& cell = cells[i];
      std::array<const float*, kAtOnce> starts{};
      for (Index p = 0; p < kAtOnce; ++p) {
        starts[p] = columns +
                    (std::min(first + p, patches - 1) * stride + cell.start) * kColumn;
      }
      std::array<Floats, kAtOnce * kVectors> totals{};
      for (Index t = 0; t < cell.length; ++t) {
#pragma GCC unroll 8
        for (Index v = 0; v < kAtOnce * kVectors; ++v) {
          totals[v] += cell.shares[t] *
                       Load(starts[v / kVectors] + t * kColumn + v % kVectors * kLanes);
        }
      }
#pragma GCC unroll 8
      for (Index v = 0; v < kAtOnce * kVectors; ++v) {
        Store(sums[first + v / kVectors] + i * kColumn + v % kVectors * kLanes,
              totals[v]);
      }
    }
  }
}

// Keeps the rows of maps that the current row of patches reads, so they stay in cache.
template <class Kind>
class Band {
 public:
  Band(Kind& kind, Index height, Index width)
      : kind_(kind), maps_(height, RoundUp(width, kLanes) * kMaps) {}

  // Makes rows that no earlier call had.
  void Advance(Index top, Index bottom) {
    for (next_ = std::max(next_, top); next_ < bottom; ++next_) {
      kind_.Row(next_, maps_[next_ % maps_.rows()]);
    }
  }

  const float* const* Rows(Index top, Index count) {
    rows_.resize(count);
    for (Index i = 0; i < count; ++i) rows_[i] = maps_[(top + i) % maps_.rows()];
    return rows_.data();
  }

 private:
  Kind& kind_;
  Matrix maps_;
  std::vector<const float*> rows_;
  Index next_ = 0;
};

template <class Kind>
void DescribeGrid(Call& call) {
  const auto pixels = call.In({kAny, kAny});
  const int32_t* size = call.In<int32_t>({2}).data;
  const auto sides = call.In<int32_t>({kAny});
  const Index stride = call.Scalar<int32_t>();
  const float threshold = call.Scalar();
  const Image image{pixels, std::clamp<Index>(size[0], 0, pixels.rows),
                    std::clamp<Index>(size[1], 0, pixels.width / Kind::kPlanes)};
  Kind kind(call, image);
  const auto descriptors = call.Out({kAny, Kind::kWidth});
  const auto positions = call.Out({descriptors.rows, 2});
  const auto sizes = call.Out<int32_t>({descriptors.rows});
  const auto mask = call.Out<bool>({descriptors.rows});
  Require(stride > 0, "the stride must be positive");

  std::vector<std::pair<Index, std::array<Cell, kCells>>> scales;
  Index reach = 0;
  for (Index i = 0; i < sides.rows; ++i) {
    const Index side = sides.data[i];
    Require(side > 0, "a patch size must be positive");
    if (side > std::min(image.height, image.width)) continue;
    scales.emplace_back(side, CellsOf(side));
    reach = std::max(reach, (image.height - side) % stride / 2 + side);
  }
  Band band(kind, reach, image.width);
  Buffer<float> columns(RoundUp(image.width, kLanes) * kColumn);
  // A row of patches is summed before any is finished, which lets those overlap.
  Matrix sums(image.width / stride + 1, kSums);

  Index count = 0;
  for (Index y = 0; reach > 0 && y < image.height; y += stride) {
    band.Advance(y, std::min(y + reach, image.height));
    for (const auto& [side, cells] : scales) {
      const Index top = y + (image.height - side) % stride / 2;
      const Index first = (image.width - side) % stride / 2;
      if (top + side > image.height) continue;
      const Index across =
          std::min((image.width - side) / stride + 1, descriptors.rows - count);
      SumDown(cells, band.Rows(top, side), image.width, columns.data());
      SumAcross(cells, &columns[first * kColumn], stride, across, sums);
      for (Index i = 0; i < across; ++i, ++count) {
        Kind::Finish(sums[i], threshold, descriptors[count]);
        positions[count][0] = static_cast<float>(2 * top + side + 1) / 2;
        positions[count][1] =
            static_cast<float>(2 * (first + i * stride) + side + 1) / 2;
        sizes.data[count] = static_cast<int32_t>(side);
        mask.data[count] = true;
      }
    }
  }
  descriptors.ZeroFrom(count);
  positions.ZeroFrom(count);
  sizes.ZeroFrom(count);
  mask.ZeroFrom(count);
}

}  // namespace bvwc
