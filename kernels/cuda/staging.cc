#include "kernels/cuda/staging.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

// Stores past the cache, which saves reading each line of `to` before it is overwritten.
void StreamBytes(std::byte* to, const std::byte* from, size_t bytes) {
  size_t done = 0;
#ifdef __SSE2__
  if (bytes >= 1024) {
    done = -reinterpret_cast<uintptr_t>(to) % 64;
    std::memcpy(to, from, done);
    const auto line = [&](size_t at, size_t ahead) {
      __builtin_prefetch(from + at + std::min(ahead, bytes - at), 0, 2);
      const auto* in = reinterpret_cast<const __m128i*>(from + at);
      auto* out = reinterpret_cast<__m128i*>(to + at);
      for (int i = 0; i < 4; ++i) _mm_stream_si128(out + i, _mm_loadu_si128(in + i));
    };
    // The processor fetches ahead within each page, so four at a time keep more loads in flight.
    constexpr size_t kPage = 4096;
    for (; done + 4 * kPage <= bytes; done += 4 * kPage) {
      for (size_t at = done; at < done + kPage; at += 64) {
        for (size_t page = 0; page < 4; ++page) line(at + page * kPage, 256);
      }
    }
    for (; done + 64 <= bytes; done += 64) line(done, 2048);
    _mm_sfence();
  }
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

absl::Status Fetch(Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes) {
  TD_RETURN_IF_ERROR(gpu.Copy(kDownloadLane, to, from, bytes));
  return gpu.Await(gpu.Mark(kDownloadLane));
}

}  // namespace

absl::Status Staging::Open(PinnedMemory& pinned) {
  const size_t bytes = tuning_.staging_chunk_bytes;
  TD_ASSIGN_OR_RETURN(std::byte * data, pinned.AllocateFixed(bytes * tuning_.staging_chunks));
  const absl::MutexLock lock(mutex_);
  for (int i = 0; i < tuning_.staging_chunks; ++i) chunks_.push_back({.data = data + i * bytes});
  return absl::OkStatus();
}

absl::Status Staging::Upload(std::byte* to, const std::byte* from, size_t bytes,
                             const Cancellation* cancellation) {
  return ForEachPiece(bytes, cancellation, [&](Chunk& chunk, size_t offset, size_t size) {
    StreamBytes(chunk.data, from + offset, size);
    return Send(chunk, to + offset, size);
  });
}

Staging::Loan::~Loan() {
  if (data_ == nullptr) return;
  lender_->Return({data_});
  --lender_->loans_;
}

bool Staging::Gather(Loan& loan, const std::byte* from, size_t bytes) {
  if (loan.data_ == nullptr) {
    if (++loans_ > tuning_.staging_chunks / 2) {
      --loans_;
      return false;
    }
    loan.lender_ = this;
    loan.data_ = Take().data;
  }
  StreamBytes(loan.data_ + loan.size_, from, bytes);
  loan.size_ += bytes;
  return true;
}

absl::Status Staging::Upload(std::byte* to, Loan& loan) {
  if (loan.data_ == nullptr) return gpu_.health();
  Chunk chunk = {std::exchange(loan.data_, nullptr)};
  absl::Status status = Send(chunk, to, std::exchange(loan.size_, 0));
  Return(std::move(chunk));
  --loans_;
  return status;
}

absl::Status Staging::Relay(std::byte* to, Gpu& source, const std::byte* from, size_t bytes) {
  return ForEachPiece(bytes, nullptr, [&](Chunk& chunk, size_t offset, size_t size) {
    TD_RETURN_IF_ERROR(source.health());
    absl::Status fetched = Fetch(source, chunk.data, from + offset, size);
    if (fetched.ok()) return Send(chunk, to + offset, size);
    // A hung source may write to the chunk at any later time, under another client's data.
    if (source.lost()) gpu_.Check(absl::DataLossError(fetched.message())).IgnoreError();
    return fetched;
  });
}

absl::Status Staging::Download(std::byte* to, const std::byte* from, size_t bytes,
                               const Cancellation* cancellation) {
  return ForEachPiece(bytes, cancellation, [&](Chunk& chunk, size_t offset, size_t size) {
    TD_RETURN_IF_ERROR(Fetch(gpu_, chunk.data, from + offset, size));
    if (bytes > tuning_.staging_chunk_bytes) {
      StreamBytes(to + offset, chunk.data, size);
    } else {
      std::memcpy(to + offset, chunk.data, size);
    }
    return absl::OkStatus();
  });
}

absl::Status Staging::Send(Chunk& chunk, std::byte* to, size_t bytes) {
  TD_RETURN_IF_ERROR(gpu_.Copy(kUploadLane, to, chunk.data, bytes));
  chunk.last_use = gpu_.Mark(kUploadLane);
  return gpu_.health();
}

absl::Status Staging::ForEachPiece(size_t bytes, const Cancellation* cancellation, Move move) {
  // The bus idles until the first piece is filled, so a shorter range gets shorter pieces.
  const size_t piece = std::min(tuning_.staging_chunk_bytes,
                                std::max(2 * tuning_.gather_bytes, std::bit_floor(bytes / 32)));
  if (bytes <= piece) return bytes == 0 ? gpu_.health() : WithChunk(0, bytes, move);
  std::atomic<bool> failed = false;
  absl::Status failure;
  workers_.ParallelFor(static_cast<int64_t>((bytes + piece - 1) / piece), [&](int64_t index) {
    if (failed.load(std::memory_order_relaxed)) return;
    const size_t offset = index * piece;
    absl::Status status = cancellation != nullptr ? cancellation->status() : absl::OkStatus();
    if (status.ok()) status = WithChunk(offset, std::min(piece, bytes - offset), move);
    if (!status.ok() && !failed.exchange(true)) failure = std::move(status);
  });
  return failure;
}

absl::Status Staging::WithChunk(size_t offset, size_t bytes, Move move) {
  Chunk chunk = Take();
  absl::Status status = gpu_.health();
  if (status.ok()) status = move(chunk, offset, bytes);
  Return(std::move(chunk));
  return status;
}

Staging::Chunk Staging::Take() {
  Chunk chunk;
  {
    const absl::MutexLock lock(mutex_, absl::Condition(this, &Staging::HasChunk));
    chunk = std::move(chunks_.front());
    chunks_.pop_front();
  }
  if (chunk.last_use != nullptr) gpu_.Await(chunk.last_use).IgnoreError();
  chunk.last_use = nullptr;
  return chunk;
}

void Staging::Return(Chunk chunk) {
  const absl::MutexLock lock(mutex_);
  if (chunk.last_use == nullptr) {
    chunks_.push_front(std::move(chunk));
  } else {
    chunks_.push_back(std::move(chunk));
  }
}

}  // namespace tensord::cuda
