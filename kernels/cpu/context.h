// What a kernel runs with: its operands' memory, the pool, and the sizes that it cuts work by.
#ifndef TENSORD_KERNELS_CPU_CONTEXT_H_
#define TENSORD_KERNELS_CPU_CONTEXT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "kernels/runtime/cancellation.h"
#include "kernels/runtime/thread_work.h"
#include "kernels/runtime/workers.h"
#include "kernels/tensor/tensor.h"

namespace tensord::cpu {

inline constexpr int64_t kLineBytes = 64;

constexpr int64_t DivideUp(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }

inline int64_t ElementBytes(DType dtype) { return static_cast<int64_t>(SizeOf(dtype)); }

// Tests shrink these, to take small operands down the paths of large ones.
struct Tuning {
  // About how much one piece reads or writes.
  int64_t piece_bytes = int64_t{64} << 10;
  // An output this large would not stay in the cache, and so is written past it.
  int64_t stream_bytes = int64_t{20} << 20;

  static Tuning ForThisMachine();
};

struct Context {
  // Where each slot of the binding begins.
  absl::Span<std::byte* const> slots;
  Tuning tuning;
  Workers* workers = nullptr;                  // Null runs all pieces on the calling thread.
  const Cancellation* cancellation = nullptr;  // May be null.
  // As much as the step's kernel asked for: uninitialised, and aligned to a cache line.
  std::byte* scratch = nullptr;

  int threads() const { return workers != nullptr ? workers->size() : 1; }

  std::byte* data(const View& view) const { return slots[view.slot] + view.byte_offset(); }

  // Once true, always true: so a kernel that finds it false knows that no piece was left out.
  // Asking is also where a long kernel lets other work have its thread for a while.
  bool stopped() const {
    if (workers != nullptr) GiveWay();
    return cancellation != nullptr && cancellation->stopped();
  }

  bool ShouldStream(int64_t output_bytes) const { return output_bytes >= tuning.stream_bytes; }

  // How many items of this size make a piece; at least one.
  int64_t ItemsPerPiece(int64_t item_bytes) const {
    return std::max<int64_t>(1, tuning.piece_bytes / std::max<int64_t>(1, item_bytes));
  }

  // Calls piece(0) to piece(count - 1), in any order and perhaps at once. Leaves out those that
  // have not begun when the job is stopped.
  void ForEachPiece(int64_t count, absl::FunctionRef<void(int64_t)> piece) const;

  // The same, over [0, count) in ranges of `grain`.
  void ForEachRange(int64_t count, int64_t grain,
                    absl::FunctionRef<void(int64_t begin, int64_t end)> range) const;

  // As ForEachPiece. Pieces that run at once get different lanes, below threads(), by which each
  // finds its own part of the scratch memory.
  void ForEachPieceInLane(int64_t count,
                          absl::FunctionRef<void(int64_t piece, int lane)> piece) const;
};

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTEXT_H_
