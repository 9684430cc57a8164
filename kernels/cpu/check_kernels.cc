#include "kernels/cpu/indices.h"
#include "kernels/cpu/kernels.h"

namespace tensord::cpu {
namespace {

// May be false for a range that holds the exception. Has no branch, so that it vectorises.
template <typename T>
[[gnu::always_inline]] inline bool AllInRange(const T* x, int64_t count, CheckRange op) {
  const auto lowest = static_cast<uint64_t>(op.lowest);
  const uint64_t span = static_cast<uint64_t>(op.highest) - lowest;
  const uint64_t exception = op.has_exception ? op.exception : lowest - 1;
  uint64_t bad = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto value = static_cast<uint64_t>(int64_t{x[i]});
    bad |= static_cast<uint64_t>(value - lowest > span) | static_cast<uint64_t>(value == exception);
  }
  return bad == 0 && op.lowest <= op.highest;
}

// The loader picks a clone before TSan has started, which instrumented code does not survive.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
[[gnu::target_clones("avx2", "default")]]
#endif
bool SurelyAllowed(const Indices& x, int64_t begin, int64_t end, const CheckRange& op) {
  return x.wide ? AllInRange(static_cast<const int64_t*>(x.data) + begin, end - begin, op)
                : AllInRange(static_cast<const int32_t*>(x.data) + begin, end - begin, op);
}

std::optional<Fault> RunCheckRange(const Context& context, const Step& step, const CheckRange& op) {
  const Indices x = IndicesOf(context, step.inputs[0]);
  const int64_t bad = FindFirst(context, x.count, [&](int64_t begin, int64_t end) {
    if (SurelyAllowed(x, begin, end, op)) return end;
    while (begin < end && op.Allows(x[begin])) ++begin;
    return begin;
  });
  if (bad == x.count) return std::nullopt;
  return Fault{.position = bad, .value = x[bad]};
}

std::optional<Fault> RunCheckOffsets(const Context& context, const Step& step,
                                     const CheckOffsets& op) {
  return FirstBadOffset(context, step, 0, op.total, op.exact_end);
}

}  // namespace

void AddCheckKernels(KernelSet& kernels) {
  kernels.Add<CheckRange, RunCheckRange>({DType::kInt32, DType::kInt64});
  kernels.Add<CheckOffsets, RunCheckOffsets>({DType::kInt32, DType::kInt64});
}

}  // namespace tensord::cpu
