// Small float32 matrices, and their product.
#pragma once

#include "simd.h"

namespace bvwc {

// Zeros pad each row to whole vectors, and the rows to whole products.
class Matrix {
 public:
  Matrix() = default;
  Matrix(Index rows, Index width)
      : rows_(rows),
        stride_(RoundUp(width, kLanes)),
        values_(RoundUp(rows, kRows) * stride_) {}
  Matrix(const float* values, Index rows, Index width) : Matrix(rows, width) {
    for (Index row = 0; row < rows; ++row) {
      std::copy_n(values + row * width, width, (*this)[row]);
    }
  }

  Index rows() const { return rows_; }
  Index stride() const { return stride_; }
  float* operator[](Index row) { return values_.data() + row * stride_; }
  const float* operator[](Index row) const { return values_.data() + row * stride_; }

 private:
  Index rows_ = 0;
  Index stride_ = 0;
  Buffer<float> values_;
};

template <Index kVectors>
void MultiplyColumns(const Matrix& left, Index rows, const Matrix& right, Index column,
                     Matrix& result) {
  for (; column + kVectors * kLanes <= right.stride(); column += kVectors * kLanes) {
    for (Index top = 0; top < rows; top += kRows) {
      std::array<std::array<Floats, kVectors>, kRows> sums{};
      for (Index inner = 0; inner < right.rows(); ++inner) {
#pragma GCC unroll 8
        for (Index row = 0; row < kRows; ++row) {
          for (Index i = 0; i < kVectors; ++i) {
            sums[row][i] +=
                left[top + row][inner] * Load(right[inner] + column + i * kLanes);
          }
        }
      }
#pragma GCC unroll 8
      for (Index row = 0; row < kRows; ++row) {
        for (Index i = 0; i < kVectors; ++i) {
          Store(result[top + row] + column + i * kLanes, sums[row][i]);
        }
      }
    }
  }
  if constexpr (kVectors > 1) {
    MultiplyColumns<kVectors - 1>(left, rows, right, column, result);
  }
}

// The first rows of `left` times `right`.
inline void Multiply(const Matrix& left, Index rows, const Matrix& right,
                     Matrix& result) {
  MultiplyColumns<kWide>(left, rows, right, 0, result);
}

}  // namespace bvwc
