// Exact nearest words, through a filter in 8-bit integers.
//
// Rounding moves a point and a word by known distances. By the triangle inequality, a
// word whose rounded distance exceeds the k-th best true one by more than those cannot
// be among the k nearest. Only the other words are measured in float32.
#pragma once

#include "ranking.h"
#include "word_table.h"

namespace bvwc {

struct SearchTask {
  Array<const float> points;
  Array<const float> words;
  Array<const int32_t> members;
  Array<int32_t> indices;
  Array<float> distances;
  std::shared_ptr<const WordTable> table;  // None if every word is measured.
};

class Searcher {
 public:
  explicit Searcher(const SearchTask& task)
      : task_(task), k_(task.indices.width), best_(kTile * k_) {
    if (!task.table) return;
    const WordTable& table = *task.table;
    centred_ = Matrix(kTile, task.words.width);
    scratch_ = Matrix(kTile, table.axes.width());
    values_.resize(scratch_.stride());
    operands_.resize(kTile * table.groups);
    // Rows a multiple of 4 KB apart would compete for the same lines of the cache.
    stride_ = RoundUp(std::min(table.padded_length(), kChunk), 128) + 64;
    estimates_.resize(kRows * stride_);
  }

  // Searches one list of words for up to kTile points.
  void Run(const int32_t* rows, Index count, Index list) {
    std::fill(best_.begin(), best_.end(), NoKey());
    members_ = task_.members[list];
    for (Index i = 0; i < count; ++i)
      queries_[i] = {task_.points[rows[i]], &best_[i * k_]};
    const Index filtered = task_.table ? Prepare(count) : 0;
    const Index length = task_.members.width;
    for (Index first = 0; first < length; first += kChunk) {
      const Index words = std::min(kChunk, length - first);
      for (Index i = 0; i < filtered; i += kRows) {
        Filter(i, std::min(kRows, filtered - i), list, first, words);
      }
      for (Index i = filtered; i < count; ++i) {
        for (Index j = 0; j < words; ++j) candidates_[j] = static_cast<uint16_t>(j);
        Measure(queries_[i], first, words);
      }
    }
    for (Index i = 0; i < count; ++i) {
      for (Index j = 0; j < k_; ++j) {
        task_.indices[rows[i]][j] = WordOf(best_[i * k_ + j]);
        task_.distances[rows[i]][j] = DistanceOf(best_[i * k_ + j]);
      }
    }
  }

 private:
  // This many words are filtered at once, while they are in the cache.
  static constexpr Index kChunk = 2048;
  // An estimate is at most 3 units short and 1 long, before this is added.
  static constexpr float kOffset = 4;
  static constexpr uint16_t kPadding = 0xffff;

  struct Query {
    const float* point = nullptr;
    Key* best = nullptr;
    float unit = 0;   // An estimate counts squared distances in the square of this.
    float slack = 0;  // How far rounding can have changed a distance, in units.
  };

  // Rounds the queries. Gives how many it could, and puts those first.
  Index Prepare(Index count) {
    const WordTable& table = *task_.table;
    for (Index i = 0; i < count; ++i) {
      Subtract(queries_[i].point, table.centre.data(), task_.words.width, centred_[i]);
    }
    std::array<float, kTile> errors{};
    const Matrix& points = table.axes.Shorten(centred_, count, scratch_, errors.data());
    const Index length = points.stride();
    std::array<float, kTile> steps{};
    for (Index i = 0; i < count; ++i) steps[i] = StepOf(points[i], length);

    Index filtered = 0;
    for (Index i = 0; i < count; ++i) {
      const float step = steps[i];
      if (!(step < WordTable::kMost)) continue;
      // Negated, because the product is subtracted.
      const Rounding rounding = RoundRow(points[i], length, -step, values_.data());
      const float unit = std::sqrt(2 * step * table.step);
      const float apart = std::sqrt(rounding.squared_norm) * step + table.longest;
      if (!(apart < 255 * unit)) continue;
      const Index groups = table.groups;
      uint32_t* operands = &operands_[filtered * groups];
      for (Index g = 0; g < groups; ++g) operands[g] = Operand(&values_[g * kGroup]);
      const float ratio = table.step / step;
      const auto own =
          static_cast<int32_t>(rounding.squared_norm / (2 * ratio) + kOffset);
      const auto start =
          static_cast<uint16_t>(own - kZero * static_cast<int32_t>(rounding.total));
      rounded_[filtered] = {operands, start * 0x10001U,
                            static_cast<uint32_t>(32768 * ratio) * 0x10001U};
      queries_[i].unit = unit;
      queries_[i].slack = (rounding.moved + errors[i] + table.moved) / unit;
      std::swap(queries_[i], queries_[filtered++]);
    }
    if (filtered > 0) std::fill(&rounded_[filtered], rounded_.end(), rounded_[0]);
    return filtered;
  }

  // The finest step at which a point fits bytes, and its estimates 16 bits.
  float StepOf(const float* point, Index length) const {
    const WordTable& table = *task_.table;
    Floats squares{};
    Floats largest{};
    for (Index at = 0; at < length; at += kLanes) {
      const Floats size = Abs(Load(point + at));
      squares += size * size;
      largest = Max(largest, kLimitsPairs ? size + Shuffle<Swap<1>>(size, size) : size);
    }
    const float apart = std::sqrt(Sum(squares)) + table.longest;
    const float least = std::max(Largest(largest) / 127, 0.51F * table.step);
    return std::max(apart * apart / (2 * 62000 * table.step), least);  // NaN stays NaN.
  }

  void Filter(Index query, Index count, Index list, Index first, Index words) {
    const WordTable& table = *task_.table;
    const Index slot = list * table.padded_length() + first;
    const auto estimate = count > 2 ? Estimate<kRows> : Estimate<2>;
    estimate(&rounded_[query], table.groups, table.PanelsAt(slot), &table.norms[slot],
             words, estimates_.data(), stride_);
    const Index padded = RoundUp(words, 128);
    std::array<int, kRows> limits{};
    for (Index i = 0; i < count; ++i) {
      uint16_t* row = &estimates_[i * stride_];
      const Query& own = queries_[query + i];
      std::fill(row + words, row + padded, kPadding);
      // Real errors are far below their bound, so one look is nearly always enough.
      limits[i] = first > 0
                      ? ProvenLimit(own)
                      : Limit(std::sqrt(KthOrMore(row, padded)) + 1.2F * own.slack);
    }
    for (Index i = 0; i < count; ++i) {
      const uint16_t* row = &estimates_[i * stride_];
      Measure(queries_[query + i], first, Collect<false>(row, padded, 0, limits[i]));
    }
    for (Index i = 0; i < count; ++i) {
      const int proven = ProvenLimit(queries_[query + i]);
      if (proven <= limits[i]) continue;
      const uint16_t* row = &estimates_[i * stride_];
      Measure(queries_[query + i], first,
              Collect<true>(row, padded, limits[i], proven));
    }
  }

  static int Limit(float distance) {
    const float estimate = distance * distance * 1.0002F + kOffset + 2;
    return estimate < kPadding ? static_cast<int>(estimate) : kPadding - 1;
  }

  // No word with a larger estimate can displace one of the best so far.
  int ProvenLimit(const Query& query) const {
    return Limit(std::sqrt(DistanceOf(query.best[k_ - 1])) / query.unit + query.slack);
  }

  // A value that k estimates do not exceed: the k-th of the minima of some groups.
  float KthOrMore(const uint16_t* row, Index length) {
    constexpr Index kGroups = 32;
    constexpr Index kVectors = kGroups / kShorts;
    if (k_ > kGroups / 2) {
      const Index groups = std::min(length, RoundUp(4 * k_, kShorts));
      if (k_ > groups) return kPadding;
      uint16_t* minima = candidates_.data();
      std::copy_n(row, groups, minima);
      for (Index at = groups; at < length; at += kShorts) {
        Store(minima + at % groups,
              Min(Load<Shorts>(minima + at % groups), Load<Shorts>(row + at)));
      }
      std::nth_element(minima, minima + k_ - 1, minima + groups);
      return minima[k_ - 1];
    }
    std::array<Shorts, kVectors> minima;
    for (Index v = 0; v < kVectors; ++v) minima[v] = Splat<Shorts>(kPadding);
    for (Index at = 0; at < length; at += 2 * kGroups) {
      for (Index v = 0; v < kVectors; ++v) {
        const uint16_t* own = row + at + v * kShorts;
        minima[v] = Min(minima[v], Min(Load<Shorts>(own), Load<Shorts>(own + kGroups)));
      }
    }
    return KthSmallest(minima);
  }

  // Ranks every value against all, two at a time, which needs no branch and no sort.
  template <size_t kVectors>
  float KthSmallest(const std::array<Shorts, kVectors>& values) const {
    const auto pairs = Bits<std::array<uint32_t, kVectors * kLanes>>(values);
    const auto swapped = [](Shorts own) {
      return Bits<Shorts>(Bits<Uints>(own) << 16 | Bits<Uints>(own) >> 16);
    };
    auto kth = Splat<Shorts>(kPadding);
    for (const Shorts& own : values) {
      Shorts straight{};
      Shorts crossed{};
      if (k_ > 1) {
#pragma GCC unroll 16
        for (const uint32_t pair : pairs) {
          const auto others = Bits<Shorts>(Splat<Uints>(pair));
          straight = others <= own ? straight + 1 : straight;
          crossed = others <= swapped(own) ? crossed + 1 : crossed;
        }
      }
      const auto needed = static_cast<uint16_t>(k_ > 1 ? k_ : 0);
      kth = straight + swapped(crossed) >= needed ? Min(kth, own) : kth;
    }
    return Smallest(kth);
  }

  // Lists the words with estimates up to `limit` and, if asked, above `seen`.
  template <bool kAbove>
  Index Collect(const uint16_t* row, Index length, int seen, int limit) {
    const auto lower = Splat<Shorts>(static_cast<uint16_t>(seen));
    const auto upper = Splat<Shorts>(static_cast<uint16_t>(limit));
    std::array<uint64_t, kChunk / 64> masks;
    uint64_t filled = 0;
#pragma GCC unroll 2
    for (Index block = length / 64 - 1; block >= 0; --block) {
      const uint16_t* own = row + 64 * block;
      masks[block] = AtMost(own, upper) & ~(kAbove ? AtMost(own, lower) : 0);
      filled += filled + static_cast<uint64_t>(masks[block] != 0);
    }
    // Each pass takes one word from every block that has one left. Few need a second.
    Index count = 0;
    while (filled != 0) {
      uint64_t left = 0;
      for (; filled != 0; filled &= filled - 1) {
        const int block = __builtin_ctzll(filled);
        const uint64_t mask = masks[block];
        candidates_[count++] = 64 * block + __builtin_ctzll(mask);
        masks[block] = mask & (mask - 1);
        left |= static_cast<uint64_t>(masks[block] != 0) << block;
      }
      filled = left;
    }
    return count;
  }

  // Measures the candidates in float32, and keeps the best.
  void Measure(const Query& query, Index first, Index count) {
    // Narrow words have little arithmetic to hide a loop behind.
    const Index width = task_.words.width;
    if (width == 32) return MeasureAt<32>(query, first, count);
    if (width == 64) return MeasureAt<64>(query, first, count);
    MeasureAt<kAny>(query, first, count);
  }

  template <Index kWidth>
  void MeasureAt(const Query& query, Index first, Index count) {
    Array<const float> words = task_.words;
    if (kWidth != kAny) words.width = kWidth;
    const int32_t* members = members_ + first;
    std::fill_n(&candidates_[count], 3, 0);  // Measured too, but not kept.
    for (Index at = 0; at < count; at += 4) {
      std::array<Index, 4> chosen{};
      std::array<const float*, 4> rows{};
      for (Index i = 0; i < 4; ++i) {
        const auto member = static_cast<uint32_t>(members[candidates_[at + i]]);
        chosen[i] = std::min<Index>(member, words.rows - 1);
        rows[i] = words[chosen[i]];
      }
      const auto distances = SquaredDistances(query.point, rows, words.width);
      for (Index i = 0; i < 4; ++i) keys_[at + i] = KeyOf(distances[i], chosen[i]);
    }
    KeepBest(keys_.data(), count, query.best, k_);
  }

  const SearchTask& task_;
  Index k_;
  std::vector<Key> best_;
  std::array<Key, kChunk> keys_;
  const int32_t* members_ = nullptr;
  std::array<Query, kTile> queries_;
  std::array<Rounded, kTile + kRows> rounded_{};
  std::array<uint16_t, kChunk + 3> candidates_{};
  Matrix centred_;
  Matrix scratch_;
  std::vector<int8_t> values_;
  std::vector<uint32_t> operands_;
  Buffer<uint16_t> estimates_;
  Index stride_ = 0;
};

// Finds each point's nearest words within the list of `members` that it owns.
inline void NearestWords(Call& call) {
  // Fewer points do not repay a table, and fewer comparisons no second thread.
  constexpr Index kLeastPoints = 12;
  constexpr Index kPairsPerThread = Index{1} << 23;

  const auto points = call.In({kAny, kAny});
  const auto words = call.In({kAny, points.width});
  const auto members = call.In<int32_t>({kAny, kAny});
  const int32_t* owners = call.In<int32_t>({points.rows}).data;
  const Index count = call.Count(points.rows);
  const auto indices = call.Out<int32_t>({points.rows, kAny});
  const auto distances = call.Out({points.rows, indices.width});
  Require(words.rows > 0 && words.width > 0 && members.rows > 0, "there are no words");
  Require(indices.width > 0 && indices.width <= members.width, "k is out of range");

  // The patches of a plain background are equal, and one answer serves them all.
  const auto list_of = [&](Index row) {
    return std::clamp<Index>(owners[row], 0, members.rows - 1);
  };
  std::vector<std::vector<int32_t>> rows_by_list(members.rows);
  std::vector<Index> repeats;
  for (Index row = 0; row < count; ++row) {
    if (row > 0 && list_of(row) == list_of(row - 1) &&
        std::memcmp(points[row], points[row - 1], points.width * sizeof(float)) == 0) {
      repeats.push_back(row);
    } else {
      rows_by_list[list_of(row)].push_back(static_cast<int32_t>(row));
    }
  }
  std::vector<std::pair<Index, Index>> tiles;
  for (Index list = 0; list < members.rows; ++list) {
    for (size_t at = 0; at < rows_by_list[list].size(); at += kTile) {
      tiles.emplace_back(list, at);
    }
  }

  SearchTask task{points, words, members, indices, distances, nullptr};
  if (count >= kLeastPoints) task.table = TableOf<WordTable>(words, members);
  if (task.table && !task.table->usable()) task.table = nullptr;
  std::atomic<size_t> next = 0;
  call.Share(count * members.width / kPairsPerThread, [&] {
    Searcher searcher(task);
    for (size_t tile = next++; tile < tiles.size(); tile = next++) {
      const auto [list, at] = tiles[tile];
      const auto& rows = rows_by_list[list];
      searcher.Run(&rows[at], std::min(kTile, static_cast<Index>(rows.size()) - at),
                   list);
    }
  });
  for (const Index row : repeats) {
    std::copy_n(indices[row - 1], indices.width, indices[row]);
    std::copy_n(distances[row - 1], indices.width, distances[row]);
  }
  indices.ZeroFrom(count);
  distances.ZeroFrom(count);
}

}  // namespace bvwc
