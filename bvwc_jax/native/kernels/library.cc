// What a library exports. setup.py builds one for each instruction set.

#include <string_view>

#include "coding.h"
#include "grid.h"
#include "pooling.h"
#include "projection.h"
#include "search.h"
#include "sparse.h"
#include "transforms.h"

namespace bvwc {
namespace {

constexpr std::array<std::pair<std::string_view, void (*)(Call&)>, 15> kKernels{{
    {"hog", DescribeGrid<Hog>},
    {"curvature", DescribeGrid<Curvature>},
    {"color", DescribeGrid<Color>},
    {"root_sift", RootSift},
    {"project", Project},
    {"nearest_words", NearestWords},
    {"soft_assignment", SoftAssignment},
    {"llc", Llc},
    {"sparse_code", SparseCode},
    {"posteriors", Posteriors},
    {"pool_max", PoolMax},
    {"pool_sum", PoolSum},
    {"moments", Moments},
    {"sum_by_owner", SumByOwner},
    {"passive_aggressive", PassiveAggressive},
}};

ffi::Error Run(ffi::ThreadPool pool, std::string_view kernel, ffi::RemainingArgs inputs,
               ffi::RemainingRets outputs) {
  try {
    const auto* entry =
        std::find_if(kKernels.begin(), kKernels.end(),
                     [&](const auto& each) { return each.first == kernel; });
    Require(entry != kKernels.end(), "there is no such kernel");
    Call call(inputs, outputs, pool);
    entry->second(call);
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(std::string(kernel) + ": " + error.what());
  }
}

}  // namespace
}  // namespace bvwc

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(bvwc_run, bvwc::Run,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .Attr<std::string_view>("kernel")
                                  .RemainingArgs()
                                  .RemainingRets());

// Tells a library that was built from other sources.
extern "C" uint32_t bvwc_sources() { return BVWC_SOURCES; }

// How many of the instruction sets in targets.py this processor has.
extern "C" int bvwc_instruction_sets() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi") || !__builtin_cpu_supports("bmi2")) {
    return 1;
  }
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512dq")) {
    return 2;
  }
  return __builtin_cpu_supports("avx512vnni") ? 4 : 3;
#else
  return 1;
#endif
}

#pragma GCC visibility pop
