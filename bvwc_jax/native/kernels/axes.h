// Shortens points along the words' principal axes, without lengthening any distance.
#pragma once

#include "call.h"
#include "matrix.h"

namespace bvwc {

// A centred point becomes its leading coordinates, and the length of what they omit.
class Axes {
 public:
  Axes() = default;

  // Shortens only if the words hardly leave some subspace.
  Axes(const Array<const float>& words, const float* centre) : width_(words.width) {
    if (words.width < kLeastWidth || words.rows < kLeastWords) return;
    const Matrix scatter = Scatter(words, centre);
    const Index most = words.width * 3 / 4;
    Matrix basis(most, words.width);
    for (Index i = 0; i < most; ++i) {
      Subtract(words[i * words.rows / most], centre, words.width, basis[i]);
    }
    Matrix pulled(most, words.width);
    for (int step = 0; step < 2; ++step) {
      Multiply(basis, most, scatter, pulled);
      std::swap(basis, pulled);
      Orthonormalize(basis);
    }
    Multiply(basis, most, scatter, pulled);
    float omitted = 0;
    for (Index i = 0; i < words.width; ++i) omitted += scatter[i][i];
    const float allowed = kOmittedShare * omitted;
    for (Index kept = 1; kept < most; ++kept) {
      omitted -= Dot(basis[kept - 1], pulled[kept - 1], basis.stride());
      if (omitted <= allowed && (kept + 1) % 4 == 0) {
        Keep(basis, kept, words.width);
        return;
      }
    }
  }

  Index width() const { return width_; }

  // Gives the shortened rows, and adds to `errors` how far rounding may have moved
  // each.
  const Matrix& Shorten(const Matrix& centred, Index rows, Matrix& scratch,
                        float* errors) const {
    if (matrix_.rows() == 0) return centred;
    Multiply(centred, rows, matrix_, scratch);
    for (Index row = 0; row < rows; ++row) {
      const float whole = Dot(centred[row], centred[row], centred.stride());
      const float kept = Dot(scratch[row], scratch[row], scratch.stride());
      const float rest = std::sqrt(std::max(whole - kept, 0.0F));
      const float doubt = 2e-6F * static_cast<float>(matrix_.rows()) * whole + 1e-37F;
      scratch[row][1] = rest;
      errors[row] +=
          doubt / std::max(rest, std::sqrt(doubt)) + 0.02F * std::sqrt(doubt);
    }
    return scratch;
  }

 private:
  static constexpr Index kLeastWidth = 80;
  static constexpr Index kLeastWords = 384;
  static constexpr float kOmittedShare = 0.03F;

  static Matrix Scatter(const Array<const float>& words, const float* centre) {
    Matrix sample(kLeastWords, words.width);
    Matrix transposed(words.width, kLeastWords);
    for (Index i = 0; i < kLeastWords; ++i) {
      Subtract(words[i * words.rows / kLeastWords], centre, words.width, sample[i]);
      for (Index j = 0; j < words.width; ++j) transposed[j][i] = sample[i][j];
    }
    Matrix scatter(words.width, words.width);
    Multiply(transposed, words.width, sample, scatter);
    return scatter;
  }

  // Gram-Schmidt, twice. A row that the second pass still shortens much becomes 0.
  static void Orthonormalize(Matrix& basis) {
    const Index length = basis.stride();
    std::vector<float> overlaps(basis.rows());
    for (Index i = 0; i < basis.rows(); ++i) {
      for (const float least : {1e-30F, 0.5F}) {
        for (Index j = 0; j < i; ++j) overlaps[j] = Dot(basis[i], basis[j], length);
        for (Index j = 0; j < i; ++j) {
          for (Index at = 0; at < length; at += kLanes) {
            Store(basis[i] + at,
                  Load(basis[i] + at) - overlaps[j] * Load(basis[j] + at));
          }
        }
        const float norm = Dot(basis[i], basis[i], length);
        const bool usable = norm > least && std::isfinite(norm);
        for (Index at = 0; at < length; at += kLanes) {
          Store(basis[i] + at,
                usable ? Load(basis[i] + at) / std::sqrt(norm) : Floats{});
        }
      }
    }
  }

  // Long axes are paired with short ones, because the filter limits each pair's sum.
  void Keep(const Matrix& basis, Index kept, Index full_width) {
    width_ = kept + 1;
    matrix_ = Matrix(full_width, width_);
    for (Index i = 0; i < kept; ++i) {
      const Index column = 2 * i < width_ ? 2 * i : 2 * (kept - i) + 1;
      for (Index j = 0; j < full_width; ++j) matrix_[j][column] = basis[i][j];
    }
  }

  Index width_ = 0;
  Matrix matrix_;
};

}  // namespace bvwc
