// What each grid descriptor measures at a pixel, and makes of a patch's cell sums.
#pragma once

#include "call.h"
#include "matrix.h"

namespace bvwc {

constexpr Index kMaps = 8;
constexpr Index kCells = 4;
constexpr Index kSums = kMaps * kCells * kCells;

using Maps = std::array<Floats, kMaps>;

// The real part of a canvas.
struct Image {
  Array<const float> pixels;
  Index height;
  Index width;
};

// Stores kLanes pixels, each with its eight values side by side.
inline void StoreByPixel(Maps maps, float* target) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    const Maps before = maps;
    for (Index i = 0; i < kMaps / 2; ++i) {
      maps[2 * i] = Shuffle<Zip<0>>(before[i], before[i + kMaps / 2]);
      maps[2 * i + 1] = Shuffle<Zip<1>>(before[i], before[i + kMaps / 2]);
    }
  }
  for (Index i = 0; i < kMaps; ++i) Store(target + i * kLanes, maps[i]);
}

// Separable filters, one row at a time. Filter i goes down and the last but i across.
template <Index kFilters, Index kTaps, bool kRepeatsEdge>
class Filters {
 public:
  Filters(Call& call, const Image& image)
      : image_(image),
        recent_(kTaps, image.width),
        down_(kFilters, RoundUp(image.width, kLanes) + 2 * kLanes) {
    const auto taps = call.In({kFilters, kTaps});
    for (Index i = 0; i < kFilters; ++i) std::copy_n(taps[i], kTaps, taps_[i].data());
  }

  // Calls `use(x, responses)` along a row. Rows must come in order.
  template <class Use>
  void Along(Index y, Use use) {
    const auto taps = taps_;
    const auto rows = RowsAround(y);
    const Index width = image_.width;
    std::array<float*, kFilters> down{};
    for (Index i = 0; i < kFilters; ++i) down[i] = down_[i] + kLanes;
    for (Index x = 0; x < width; x += kLanes) {
      for (Index i = 0; i < kFilters; ++i) {
        Floats total{};
        for (Index t = 0; t < kTaps; ++t) total += taps[i][t] * Load(rows[t] + x);
        Store(down[i] + x, total);
      }
    }
    for (float* row : down) {
      std::fill_n(row - kRadius, kRadius, kRepeatsEdge ? row[0] : 0);
      std::fill_n(row + width, kRadius, kRepeatsEdge ? row[width - 1] : 0);
    }
    for (Index x = 0; x < width; x += kLanes) {
      std::array<Floats, kFilters> responses{};
      for (Index i = 0; i < kFilters; ++i) {
        for (Index t = 0; t < kTaps; ++t) {
          responses[i] += taps[kFilters - 1 - i][t] * Load(down[i] + x + t - kRadius);
        }
      }
      use(x, responses);
    }
  }

 private:
  static constexpr Index kRadius = kTaps / 2;
  static_assert(kRadius <= kLanes);

  std::array<const float*, kTaps> RowsAround(Index y) {
    for (next_ = std::max(next_, y); next_ < y + kTaps; ++next_) {
      const Index source = std::clamp<Index>(next_ - kRadius, 0, image_.height - 1);
      if (kRepeatsEdge || source == next_ - kRadius) {
        std::copy_n(image_.pixels[source], image_.width, recent_[next_ % kTaps]);
      } else {
        std::fill_n(recent_[next_ % kTaps], image_.width, 0);
      }
    }
    std::array<const float*, kTaps> rows{};
    for (Index t = 0; t < kTaps; ++t) rows[t] = recent_[(y + t) % kTaps];
    return rows;
  }

  Image image_;
  std::array<std::array<float, kTaps>, kFilters> taps_{};
  Matrix recent_;
  Matrix down_;
  Index next_ = 0;
};

// The finish of HOG and curvature: `normalize` in descriptors/hog.py.
struct Histogram {
  static constexpr Index kPlanes = 1;
  static constexpr Index kWidth = kSums;

  static void Finish(const float* sums, float threshold, float* descriptor) {
    constexpr float kClip = 0.2F;
    const float norm = std::sqrt(Dot(sums, sums, kSums));
    const bool strong = norm >= std::max(threshold, 1e-6F);
    const float first = strong ? 1 / norm : 1;
    std::array<Floats, kSums / kLanes> clipped;
    Floats squares{};
    for (Index i = 0; i < kSums / kLanes; ++i) {
      clipped[i] = Min(Load(sums + i * kLanes) * first, Splat<Floats>(kClip));
      squares += clipped[i] * clipped[i];
    }
    const float second = strong ? 1 / std::sqrt(Sum(squares)) : 1;
    for (Index i = 0; i < kSums / kLanes; ++i) {
      Store(descriptor + i * kLanes, clipped[i] * second);
    }
  }
};

class Hog : public Histogram {
 public:
  Hog(Call& call, const Image& image) : filters_(call, image) {}

  void Row(Index y, float* target) {
    filters_.Along(y, [target](Index x, const std::array<Floats, 2>& gradient) {
      constexpr float kDiagonal = 0.70710678F;
      const Floats length =
          Sqrt(gradient[0] * gradient[0] + gradient[1] * gradient[1] + 1e-30F);
      const Floats inverse = 1 / length;
      const Floats across = gradient[0] * inverse;
      const Floats down = gradient[1] * inverse;
      const std::array cosines{across, (down + across) * kDiagonal, down,
                               (down - across) * kDiagonal};
      Maps maps;
      for (Index i = 0; i < kMaps / 2; ++i) {
        const Floats cube = cosines[i] * cosines[i] * cosines[i];
        const Floats value = cube * cube * (cube * length);
        maps[i] = Max(value, Floats{});
        maps[i + kMaps / 2] = maps[i] - value;
      }
      StoreByPixel(maps, target + x * kMaps);
    });
  }

 private:
  Filters<2, 5, false> filters_;
};

class Curvature : public Histogram {
 public:
  Curvature(Call& call, const Image& image) : filters_(call, image) {}

  void Row(Index y, float* target) {
    filters_.Along(y, [target](Index x, const std::array<Floats, 3>& second) {
      const Floats mean = (second[0] + second[2]) * 0.5F;
      const std::array along{second[0], mean + second[1], second[2], mean - second[1]};
      Maps maps;
      for (Index i = 0; i < kMaps / 2; ++i) {
        maps[i] = Max(4 * along[i], Floats{});
        maps[i + kMaps / 2] = Max(-4 * along[i], Floats{});
      }
      StoreByPixel(maps, target + x * kMaps);
    });
  }

 private:
  Filters<3, 9, true> filters_;
};

class Color {
 public:
  static constexpr Index kPlanes = 3;
  static constexpr Index kWidth = 2 * kPlanes * kCells * kCells;

  Color(Call& call, const Image& image)
      : image_(image), gains_(call.In({kPlanes})), planes_(kPlanes, image.width) {}

  void Row(Index y, float* target) {
    const float* pixels = image_.pixels[y];
    for (Index x = 0; x < image_.width; ++x) {
      for (Index i = 0; i < kPlanes; ++i) planes_[i][x] = pixels[x * kPlanes + i];
    }
    for (Index x = 0; x < image_.width; x += kLanes) {
      Maps maps;
      maps.fill(Splat<Floats>(1.0F));
      for (Index i = 0; i < kPlanes; ++i) {
        maps[i] = (Load(planes_[i] + x) - (i == 0 ? 0.5F : 0.0F)) * gains_.data[i];
        maps[i + kPlanes] = maps[i] * maps[i];
      }
      StoreByPixel(maps, target + x * kMaps);
    }
  }

  static void Finish(const float* sums, float /*threshold*/, float* descriptor) {
    constexpr float kLeastVariance = 1e-5F;
    for (Index cell = 0; cell < kCells * kCells; ++cell) {
      const float* own = sums + cell * kMaps;
      const float share = 1 / (own[kMaps - 1] + 1e-30F);
      for (Index i = 0; i < kPlanes; ++i) {
        const float mean = own[i] * share;
        const float variance = std::max(own[i + kPlanes] * share - mean * mean, 0.0F);
        descriptor[2 * kPlanes * cell + i] = mean;
        descriptor[2 * kPlanes * cell + kPlanes + i] =
            std::sqrt(variance + kLeastVariance);
      }
    }
  }

 private:
  Image image_;
  Array<const float> gains_;
  Matrix planes_;
};

}  // namespace bvwc
