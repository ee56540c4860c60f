// One call from XLA: its arrays, each checked as it is taken, and its threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include "simd.h"
#include "xla/ffi/api/ffi.h"

namespace bvwc {

namespace ffi = xla::ffi;

constexpr Index kAny = -1;

inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// All axes after the first count as one.
template <class T>
struct Array {
  T* data;
  Index rows;
  Index width;

  T* operator[](Index row) const { return data + row * width; }
  // As JAX gathers: an index out of range gives the nearest row.
  T* Clipped(Index row) const {
    return (*this)[std::clamp<Index>(row < 0 ? row + rows : row, 0, rows - 1)];
  }
  void ZeroFrom(Index row) const { std::fill((*this)[row], (*this)[rows], T{}); }
};

class Call {
 public:
  Call(ffi::RemainingArgs inputs, ffi::RemainingRets outputs, ffi::ThreadPool pool)
      : inputs_(inputs), outputs_(outputs), pool_(pool) {}

  template <class T = float>
  Array<const T> In(std::initializer_list<Index> shape) {
    auto buffer = inputs_.get<ffi::AnyBuffer>(taken_++);
    Require(buffer.has_value(), "an input is missing");
    return View<const T>(*buffer, shape);
  }

  template <class T = float>
  Array<T> Out(std::initializer_list<Index> shape) {
    auto buffer = outputs_.get<ffi::AnyBuffer>(given_++);
    Require(buffer.has_value(), "an output is missing");
    return View<T>(**buffer, shape);
  }

  template <class T = float>
  T Scalar() {
    return *In<T>({}).data;
  }

  // The next input, which says how many of these rows are real.
  Index Count(Index rows) { return std::clamp<Index>(Scalar<int32_t>(), 0, rows); }

  // Runs `work` here and on up to `helpers` idle threads. It must claim its own tasks.
  void Share(Index helpers, const std::function<void()>& work) {
    struct Team {
      std::mutex mutex;
      std::condition_variable finished;
      std::exception_ptr error;
      int working = 0;
      bool closed = false;
    };
    const auto team = std::make_shared<Team>();
    // A helper that starts late leaves at once, so a busy pool cannot block the call.
    auto join = [team, &work] {
      std::unique_lock lock(team->mutex);
      if (team->closed) return;
      ++team->working;
      lock.unlock();
      std::exception_ptr error;
      try {
        work();
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      if (error) team->error = error;
      team->closed = true;
      --team->working;
      team->finished.notify_all();
    };
    if (helpers > 0) helpers = std::min(helpers, pool_.num_threads() - 1);
    for (Index i = 0; i < helpers; ++i) pool_.Schedule(decltype(join)(join));
    join();
    std::unique_lock lock(team->mutex);
    team->finished.wait(lock, [&] { return team->working == 0; });
    if (team->error) std::rethrow_exception(team->error);
  }

 private:
  template <class T>
  static Array<T> View(ffi::AnyBuffer buffer, std::initializer_list<Index> shape) {
    using Element = std::remove_const_t<T>;
    constexpr auto kType = std::is_same_v<Element, float>  ? ffi::F32
                           : std::is_same_v<Element, bool> ? ffi::PRED
                                                           : ffi::S32;
    const auto sides = buffer.dimensions();
    Require(buffer.element_type() == kType, "an array has the wrong type");
    Require(
        std::equal(shape.begin(), shape.end(), sides.begin(), sides.end(),
                   [](Index want, Index side) { return want == kAny || want == side; }),
        "an array has the wrong shape");
    Array<T> array{static_cast<T*>(buffer.untyped_data()), 1, 1};
    for (size_t axis = 0; axis < sides.size(); ++axis) {
      (axis == 0 ? array.rows : array.width) *= sides[axis];
    }
    return array;
  }

  ffi::RemainingArgs inputs_;
  ffi::RemainingRets outputs_;
  ffi::ThreadPool pool_;
  size_t taken_ = 0;
  size_t given_ = 0;
};

}  // namespace bvwc
