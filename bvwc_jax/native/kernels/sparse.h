// Sparse coding by the rounds of coding/sparse.py. With the words' Gram matrix, a round
// reads one row for each word in use, and takes no product with all the words.
#pragma once

#include "matrix.h"
#include "recent.h"

namespace bvwc {

struct GramTable {
  // A multiple of every vector's length. One more of it keeps the rows of a codebook of
  // 2^n words from sharing the same few sets of the cache.
  static constexpr Index kStep = 16;

  explicit GramTable(const Array<const float>& words)
      : source(words[0], words[words.rows]),
        columns(words.width, RoundUp(words.rows, kStep) + kStep),
        gram(words.rows, columns.stride()) {
    for (Index row = 0; row < words.rows; ++row) {
      for (Index i = 0; i < words.width; ++i) columns[i][row] = words[row][i];
    }
    Multiply(Matrix(words.data, words.rows, words.width), words.rows, columns, gram);
  }

  bool Holds(const Array<const float>& words) const {
    return columns.rows() == words.width && SameValues(source, words);
  }
  size_t bytes() const { return 4 * (2 * source.size() + gram.rows() * gram.stride()); }

  std::vector<float> source;
  Matrix columns;
  Matrix gram;
};

// Codes one point at a time, from its products with all the words.
class Lasso {
 public:
  static constexpr Index kCandidates = 8;
  static constexpr Index kMostRounds = 40;

  Lasso(const Matrix& gram, float sparsity, float ridge, Index room)
      : gram_(gram),
        sparsity_(sparsity),
        ridge_(ridge),
        room_(room),
        stride_(room + kCandidates),
        factor_(stride_ * stride_),
        solution_(stride_),
        correlations_(gram.stride()) {}

  void Code(const float* products, int32_t* indices, float* weights) {
    products_ = products;
    used_.clear();
    cut_ = false;
    FindViolators();
    for (Index round = 0; round < kMostRounds && (cut_ || !waiting_.empty()); ++round) {
      for (Member& each : used_) each.known = true;
      Solve();
      if (Size() > room_) Cut();
      // A full code keeps its violators for ever: stop once it takes none in.
      const auto known = [](const Member& each) { return each.known; };
      waiting_.clear();
      // Cut codes can cycle, so the last round only fits the words in use.
      if (round + 2 == kMostRounds) continue;
      if (Size() < room_ || !std::all_of(used_.begin(), used_.end(), known)) {
        FindViolators();
      }
    }
    SortBySize();
    for (Index i = 0; i < room_; ++i) {
      indices[i] = i < Size() ? used_[i].word : 0;
      weights[i] = i < Size() ? static_cast<float>(used_[i].sign * used_[i].size) : 0;
    }
  }

 private:
  static constexpr Index kVectors = GramTable::kStep / kLanes;

  struct Member {
    int32_t word;
    float sign;
    double size = 0;
    bool known = false;  // It was in use when this round began.
  };

  Index Size() const { return static_cast<Index>(used_.size()); }
  double Target(const Member& a) const {
    return static_cast<double>(a.sign * products_[a.word]) - sparsity_;
  }
  double Product(const Member& a, const Member& b) const {
    return a.sign * b.sign * gram_[a.word][b.word];
  }

  // Of each word with what the code leaves of the point, less the ridge's pull.
  void Correlate() {
    const Index length = gram_.stride();
    float* result = correlations_.data();
    std::copy_n(products_, length, result);
    for (Index first = 0; first < Size(); first += 4) {
      std::array<const float*, 4> rows{};
      std::array<float, 4> weights{};
      for (Index i = 0; i < 4; ++i) {
        const Member& each = used_[std::min(first + i, Size() - 1)];
        rows[i] = gram_[each.word];
        if (first + i < Size()) weights[i] = static_cast<float>(each.sign * each.size);
      }
      for (Index at = 0; at < length; at += kLanes) {
        Floats rest = Load(result + at);
        for (Index i = 0; i < 4; ++i) rest -= weights[i] * Load(rows[i] + at);
        Store(result + at, rest);
      }
    }
    for (const Member& each : used_) {
      result[each.word] -= static_cast<float>(2 * ridge_ * each.sign * each.size);
    }
  }

  // The worst violator of each group of words, by index modulo kCandidates.
  void FindViolators() {
    Correlate();
    std::array<Floats, kVectors> largest{};
    std::array<Ints, kVectors> places{};
    for (Index at = 0; at < gram_.stride(); at += GramTable::kStep) {
      for (Index v = 0; v < kVectors; ++v) {
        const Floats size = Abs(Load(&correlations_[at + v * kLanes]));
        places[v] =
            largest[v] < size ? Splat<Ints>(static_cast<int32_t>(at)) : places[v];
        largest[v] = Max(largest[v], size);
      }
    }
    waiting_.clear();
    for (Index group = 0; group < kCandidates; ++group) {
      Index word = -1;
      float worst = sparsity_ * (1 + 1e-4F);
      for (Index slot = group; slot < GramTable::kStep; slot += kCandidates) {
        const Index place = places[slot / kLanes][slot % kLanes] + slot;
        if (place < gram_.rows() && std::abs(correlations_[place]) > worst) {
          word = place;
          worst = std::abs(correlations_[place]);
        }
      }
      const auto same = [word](const Member& each) { return each.word == word; };
      if (word < 0 || std::any_of(used_.begin(), used_.end(), same)) continue;
      waiting_.push_back(
          {static_cast<int32_t>(word), std::copysign(1.0F, correlations_[word])});
    }
  }

  // Lawson and Hanson's method over the words in use and the waiting, with fixed signs.
  void Solve() {
    double tolerance = 0;
    for (const auto* members : {&used_, &waiting_}) {
      for (const Member& x : *members)
        tolerance = std::max(tolerance, 1e-6 * Target(x));
    }
    if (cut_) Settle();
    cut_ = false;
    for (Index step = 0; step < 8 * stride_; ++step) {
      auto best = waiting_.end();
      double steepest = tolerance;
      for (auto each = waiting_.begin(); each != waiting_.end(); ++each) {
        double slope = Target(*each);
        for (const Member& other : used_) slope -= other.size * Product(other, *each);
        if (slope > steepest) {
          steepest = slope;
          best = each;
        }
      }
      if (best == waiting_.end()) return;
      used_.push_back(*best);
      waiting_.erase(best);
      FactorFrom(Size() - 1);
      Settle();
    }
  }

  // Moves to the best sizes of the words in use, and drops each that reaches 0.
  void Settle() {
    while (true) {
      Substitute();
      Index blocker = -1;
      double reach = 1;
      for (Index i = 0; i < Size(); ++i) {
        if (solution_[i] > 0) continue;
        const double own =
            used_[i].size / std::max(used_[i].size - solution_[i], 1e-300);
        if (blocker < 0 || own < reach) {
          blocker = i;
          reach = own;
        }
      }
      for (Index i = 0; i < Size(); ++i) {
        used_[i].size += reach * (solution_[i] - used_[i].size);
      }
      if (blocker < 0) return;
      used_[blocker].size = 0;
      waiting_.push_back(used_[blocker]);
      used_.erase(used_.begin() + blocker);
      FactorFrom(blocker);
    }
  }

  // The rows of the Cholesky factor from `first` on. Its diagonal is held inverted.
  void FactorFrom(Index first) {
    for (Index i = first; i < Size(); ++i) {
      double* row = &factor_[i * stride_];
      const double whole = Product(used_[i], used_[i]) + 2.0 * ridge_;
      double rest = whole;
      for (Index j = 0; j < i; ++j) {
        double value = Product(used_[j], used_[i]);
        for (Index k = 0; k < j; ++k) value -= row[k] * factor_[j * stride_ + k];
        row[j] = value * factor_[j * stride_ + j];
        rest -= row[j] * row[j];
      }
      // Without a ridge, a word can lie in the span of the others.
      row[i] = 1 / std::sqrt(std::max(rest, 1e-9 * whole));
    }
  }

  void Substitute() {
    for (Index i = 0; i < Size(); ++i) {
      double value = Target(used_[i]);
      for (Index j = 0; j < i; ++j) value -= factor_[i * stride_ + j] * solution_[j];
      solution_[i] = value * factor_[i * stride_ + i];
    }
    for (Index i = Size() - 1; i >= 0; --i) {
      solution_[i] *= factor_[i * stride_ + i];
      for (Index j = 0; j < i; ++j)
        solution_[j] -= factor_[i * stride_ + j] * solution_[i];
    }
  }

  void SortBySize() {
    for (Member& each : used_) each.size = each.size > 0 ? each.size : 0;  // No NaN.
    std::sort(used_.begin(), used_.end(),
              [](const Member& a, const Member& b) { return a.size > b.size; });
  }

  void Cut() {
    SortBySize();
    used_.erase(used_.begin() + room_, used_.end());
    FactorFrom(0);
    cut_ = true;
  }

  const Matrix& gram_;
  float sparsity_;
  float ridge_;
  Index room_;
  Index stride_;
  const float* products_ = nullptr;
  bool cut_ = false;  // The sizes are no longer the best for the words in use.
  std::vector<Member> used_;
  std::vector<Member> waiting_;
  std::vector<double> factor_;
  std::vector<double> solution_;
  Buffer<float> correlations_;
};

inline void SparseCode(Call& call) {
  constexpr Index kBlock = 4 * kRows;
  constexpr Index kPointsPerThread = 512;

  const auto points = call.In({kAny, kAny});
  const auto words = call.In({kAny, points.width});
  const float sparsity = call.Scalar();
  const float ridge = call.Scalar();
  const auto indices = call.Out<int32_t>({points.rows, kAny});
  const auto weights = call.Out({points.rows, indices.width});
  Require(words.rows > 0 && words.width > 0, "there are no words");

  const auto table = TableOf<GramTable>(words);
  std::atomic<Index> next = 0;
  call.Share(points.rows / kPointsPerThread, [&] {
    Lasso lasso(table->gram, sparsity, ridge, indices.width);
    Matrix products(kBlock, table->gram.stride());
    for (Index top; (top = next.fetch_add(kBlock)) < points.rows;) {
      const Index rows = std::min(kBlock, points.rows - top);
      Multiply(Matrix(points[top], rows, points.width), rows, table->columns, products);
      for (Index i = 0; i < rows; ++i) {
        lasso.Code(products[i], indices[top + i], weights[top + i]);
      }
    }
  });
}

}  // namespace bvwc
