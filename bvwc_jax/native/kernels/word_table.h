// The words, rounded to bytes for the filter, with how far that has moved them.
#pragma once

#include "axes.h"
#include "filter.h"
#include "recent.h"

namespace bvwc {

// Points are prepared this many at a time.
constexpr Index kTile = 8 * kRows;

struct Rounding {
  float squared_norm;  // Of the whole numbers.
  float total;         // Their sum.
  float moved;         // In the point's own units.
};

// Rounds a row of a `Matrix` to multiples of `step`, of which it may span 127.
inline Rounding RoundRow(const float* row, Index length, float step, int8_t* result) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  const float inverse = 1 / step;
  Floats squares{};
  Floats total{};
  Floats errors{};
  for (Index at = 0; at < length; at += kLanes) {
    const Floats exact = Load(row + at) * inverse;
    const Floats whole = Round(exact);
    squares += whole * whole;
    total += whole;
    errors += (exact - whole) * (exact - whole);
    Store(result + at,
          __builtin_convertvector(__builtin_convertvector(whole, Ints), Bytes));
  }
  // The last term covers float32's own rounding.
  return {Sum(squares), Sum(total), (std::sqrt(Sum(errors)) + 0.01F) * std::abs(step)};
}

// `members` has a row for each list of words that a point can be sent to.
struct WordTable {
  // Beyond these, squares would overflow or vanish.
  static constexpr float kLeast = 1e-12F;
  static constexpr float kMost = 1e12F;
  // Two points of this length are at most 2^16 apart, in halved squared distance.
  static constexpr float kLength = 181;
  static constexpr Index kMostWidth = 1024;

  WordTable(const Array<const float>& words, const Array<const int32_t>& members)
      : source(words[0], words[words.rows]),
        lists(members[0], members[members.rows]),
        list_length(members.width),
        centre(words.width) {
    for (Index row = 0; row < words.rows; ++row) {
      for (Index i = 0; i < words.width; ++i) centre[i] += words[row][i];
    }
    for (float& value : centre) value /= static_cast<float>(words.rows);
    float farthest = 0;
    for (Index row = 0; row < words.rows; ++row) {
      const float distance = SquaredDistance(words[row], centre.data(), words.width);
      if (!(distance < kMost * kMost)) return;
      farthest = std::max(farthest, std::sqrt(distance));
    }
    if (farthest < kLeast || words.width > kMostWidth) return;
    axes = Axes(words, centre.data());
    groups = RoundUp(axes.width(), kGroup) / kGroup;
    Fill(words, members, farthest);
  }

  bool usable() const { return !panels.empty(); }
  Index padded_length() const { return RoundUp(list_length, kPanel); }
  const uint8_t* PanelsAt(Index slot) const {
    return &panels[slot * groups * kSumBytes];
  }

  bool Holds(const Array<const float>& words,
             const Array<const int32_t>& members) const {
    return static_cast<Index>(centre.size()) == words.width &&
           list_length == members.width && SameValues(source, words) &&
           SameValues(lists, members);
  }

  size_t bytes() const { return 4 * (source.size() + lists.size()) + panels.size(); }

  std::vector<float> source;
  std::vector<int32_t> lists;
  Index list_length;
  std::vector<float> centre;
  Axes axes;
  Index groups = 0;
  float step = 0;     // What 1 stands for.
  float longest = 0;  // Of the rounded words, in their own units.
  float moved = 0;    // The most that any has moved.
  Buffer<uint8_t> panels;
  Buffer<uint16_t> norms;

 private:
  void Fill(const Array<const float>& words, const Array<const int32_t>& members,
            float farthest) {
    Matrix points(words.rows, axes.width());
    const Index length = points.stride();
    std::vector<float> errors(words.rows);
    Matrix centred(kTile, words.width);
    Matrix scratch(kTile, axes.width());
    Floats largest{};
    for (Index top = 0; top < words.rows; top += kTile) {
      const Index rows = std::min(kTile, words.rows - top);
      for (Index i = 0; i < rows; ++i) {
        Subtract(words[top + i], centre.data(), words.width, centred[i]);
      }
      const float* shortened = axes.Shorten(centred, rows, scratch, &errors[top])[0];
      for (Index at = 0; at < rows * length; at += kLanes) {
        largest = Max(largest, Abs(Load(shortened + at)));
        Store(points[top] + at, Load(shortened + at));
      }
    }
    step = std::max(farthest / kLength, Largest(largest) / 127);

    std::vector<int8_t> values(words.rows * length);
    std::vector<uint16_t> squares(words.rows);
    for (Index row = 0; row < words.rows; ++row) {
      const Rounding rounding =
          RoundRow(points[row], length, step, &values[row * length]);
      squares[row] = static_cast<uint16_t>(rounding.squared_norm);
      longest = std::max(longest, std::sqrt(rounding.squared_norm) * step);
      moved = std::max(moved, rounding.moved + errors[row]);
    }

    norms.resize(members.rows * padded_length());
    panels.resize(norms.size() * groups * kSumBytes);
    for (Index list = 0; list < members.rows; ++list) {
      for (Index i = 0; i < list_length; ++i) {
        const Index word =
            std::min<Index>(static_cast<uint32_t>(members[list][i]), words.rows - 1);
        const Index slot = list * padded_length() + i;
        norms[slot] = squares[word];
        Place(&values[word * length], slot);
      }
    }
  }

  void Place(const int8_t* values, Index slot) {
    const Index within = slot % kPanel;
    uint8_t* target =
        &panels[(slot - within) * groups * kSumBytes + PlaceInPanel(within)];
    const Index count = groups;
    for (Index group = 0; group < count; ++group, target += kWide * kBytes) {
      for (Index i = 0; i < kGroup; ++i) target[i] = values[group * kGroup + i] + kZero;
    }
  }
};

}  // namespace bvwc
