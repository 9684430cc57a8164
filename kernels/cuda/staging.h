#ifndef TENSORD_KERNELS_CUDA_STAGING_H_
#define TENSORD_KERNELS_CUDA_STAGING_H_

#include <algorithm>
#include <atomic>
#include <deque>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/pinned_memory.h"
#include "kernels/cuda/tuning.h"
#include "kernels/runtime/cancellation.h"
#include "kernels/runtime/workers.h"

namespace tensord::cuda {

// Moves pageable memory to and from a GPU through a ring of pinned chunks, large ranges on several
// threads. Thread-safe. Calls block, but only on the GPU's progress: at most half the chunks are
// held between calls, and the others need no other thread to come free. `cancellation` may be null.
class Staging {
 public:
  // A chunk in which small pieces gather, or none.
  class Loan {
   public:
    Loan() = default;
    Loan(const Loan&) = delete;
    ~Loan();

    size_t size() const { return size_; }

   private:
    friend Staging;

    Staging* lender_ = nullptr;
    std::byte* data_ = nullptr;
    size_t size_ = 0;
  };

  Staging(Gpu& gpu, Workers& workers, const Tuning& tuning)
      : gpu_(gpu), workers_(workers), tuning_(tuning) {}

  absl::Status Open(PinnedMemory& pinned);

  // Returns once `from` has been read. Copies may then be in the upload lane, even after a failure.
  absl::Status Upload(std::byte* to, const std::byte* from, size_t bytes,
                      const Cancellation* cancellation);
  // The same, from a GPU that this one cannot reach.
  absl::Status Relay(std::byte* to, Gpu& source, const std::byte* from, size_t bytes);
  // Returns once `to` is written, with nothing left in any lane.
  absl::Status Download(std::byte* to, const std::byte* from, size_t bytes,
                        const Cancellation* cancellation);

  // Appends to a loan that has room for the bytes. False if it has no chunk and can get none.
  bool Gather(Loan& loan, const std::byte* from, size_t bytes);
  // As Upload, for what has gathered. Ends the loan.
  absl::Status Upload(std::byte* to, Loan& loan);
  size_t loan_bytes() const { return std::min(tuning_.gather_bytes, tuning_.staging_chunk_bytes); }

 private:
  struct Chunk {
    std::byte* data = nullptr;
    Marker last_use;  // Null if it is free.
  };
  using Move = absl::FunctionRef<absl::Status(Chunk& chunk, size_t offset, size_t bytes)>;

  // Calls `move` with a free chunk for each piece of the range, until one fails.
  absl::Status ForEachPiece(size_t bytes, const Cancellation* cancellation, Move move);
  absl::Status WithChunk(size_t offset, size_t bytes, Move move);
  // Waits until the chunk is free, or the GPU is lost.
  Chunk Take();
  void Return(Chunk chunk);
  absl::Status Send(Chunk& chunk, std::byte* to, size_t bytes);
  bool HasChunk() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !chunks_.empty(); }

  Gpu& gpu_;
  Workers& workers_;
  const Tuning& tuning_;
  absl::Mutex mutex_;
  std::deque<Chunk> chunks_ ABSL_GUARDED_BY(mutex_);  // The first to be free comes first.
  std::atomic<int> loans_ = 0;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_STAGING_H_
