#include <atomic>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops.h"

namespace tensord::cpu {
namespace {

// `find` returns the first bad position of a range, or its end.
std::optional<Fault> FirstFault(const Context& context, const Indices& x,
                                absl::FunctionRef<int64_t(int64_t, int64_t)> find) {
  std::atomic<int64_t> first = x.count;
  context.ForEachRange(x.count, context.ItemsPerPiece(2), [&](int64_t begin, int64_t end) {
    int64_t known = first.load(std::memory_order_relaxed);
    if (known < begin) return;
    const int64_t found = find(begin, end);
    while (found < std::min(end, known) && !first.compare_exchange_weak(known, found)) {
    }
  });
  const int64_t bad = first.load(std::memory_order_relaxed);
  if (bad == x.count) return std::nullopt;
  return Fault{.position = bad, .value = x[bad]};
}

Indices Operand(const Context& context, const Step& step) {
  const View& x = step.inputs[0];
  return {.data = context.data(x), .count = x.size(), .wide = x.dtype == DType::kInt64};
}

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

#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
bool SurelyAllowed(const Indices& x, int64_t begin, int64_t end, const CheckRange& op) {
  return x.wide ? AllInRange(static_cast<const int64_t*>(x.data) + begin, end - begin, op)
                : AllInRange(static_cast<const int32_t*>(x.data) + begin, end - begin, op);
}

std::optional<Fault> RunCheckRange(const Context& context, const Step& step, const CheckRange& op) {
  const Indices x = Operand(context, step);
  return FirstFault(context, x, [&](int64_t begin, int64_t end) {
    if (SurelyAllowed(x, begin, end, op)) return end;
    while (begin < end && op.Allows(x[begin])) ++begin;
    return begin;
  });
}

std::optional<Fault> RunCheckOffsets(const Context& context, const Step& step,
                                     const CheckOffsets& op) {
  const Indices x = Operand(context, step);
  const auto previous = [&](int64_t i) { return i == 0 ? 0 : x[i - 1]; };
  std::optional<Fault> fault = FirstFault(context, x, [&](int64_t i, int64_t end) {
    while (i < end && !OffsetIsBad(i, x.count, x[i], previous(i), op.total, op.exact_end)) ++i;
    return i;
  });
  if (fault) fault->previous = previous(fault->position);
  return fault;
}

}  // namespace

void AddCheckKernels(KernelSet& kernels) {
  kernels.Add<CheckRange, RunCheckRange>({DType::kInt32, DType::kInt64});
  kernels.Add<CheckOffsets, RunCheckOffsets>({DType::kInt32, DType::kInt64});
}

}  // namespace tensord::cpu
