#include "client/cpp/placement.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "client/cpp/check.h"
#include "kernels/tensor/shape.h"

namespace tensord::client {
namespace {

using Use = RegionPool::Use;

constexpr size_t kAlignment = 64;

size_t Padded(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

void Describe(const Place& place, v1::SharedBytes& message) {
  message.set_region(place.region);
  message.set_offset(place.offset);
  message.set_size_bytes(place.memory.bytes().size());
}

bool HasEnded(const Status& status) {
  constexpr std::array kInconclusive = {Code::kCancelled, Code::kDeadlineExceeded, Code::kInternal,
                                        Code::kUnknown};
  if (status.ok()) return true;
  // Without a reason, the status is not the run's own: a revoked token, say, has cut the call off.
  return !status.reason.empty() && status.reason != kConnectionLost &&
         std::ranges::count(kInconclusive, status.code) == 0;
}

}  // namespace

std::string KindOfRun(const v1::RunRequest& run) {
  std::string kind = absl::StrCat(run.op(), " ", run.program(), " ", run.explain());
  for (const v1::Node& node : run.nodes()) absl::StrAppend(&kind, " ", node.op());
  for (const std::string& name : run.outputs()) absl::StrAppend(&kind, " ", name);
  for (const std::string& name : run.store_as()) kind += name.empty() ? '-' : '+';
  for (const v1::Tensor& input : run.inputs()) {
    uint64_t count = 1;
    for (const int64_t size : input.shape()) count *= static_cast<uint64_t>(size);
    absl::StrAppend(&kind, " ", input.ref(), " ", input.dtype(), std::bit_width(count));
  }
  return kind;
}

Status Placement::MoveInputs(Upload& upload) {
  if (shared_ == nullptr) return {};
  TD_TRY(shared_->Prepare(call_));
  const auto add = [this](Upload::Part& part, Place place) {
    part.message->set_chunked(false);
    Describe(place, *part.message->mutable_shared());
    inputs_.push_back(std::move(place));
  };
  std::vector<Upload::Part*> others;
  uint64_t total = 0;
  Progress progress{.sending = true};
  for (Upload::Part& part : upload.parts()) {
    part.message->clear_shared();
    part.message->set_chunked(true);
    if (std::optional<Place> place = LocateUsable(part.tensor.bytes())) {
      add(part, *std::move(place));
    } else {
      others.push_back(&part);
      total = SaturatingAdd(total, Padded(part.bytes));
      progress.total = SaturatingAdd(progress.total, part.bytes);
    }
  }
  if (total < kLeastShared) return {};
  TD_ASSIGN_OR_RETURN(const std::optional<Place> room, shared_->Borrow(call_, total));
  if (!room) return {};
  size_t offset = 0;
  for (Upload::Part* const part : others) {
    const SharedBuffer memory = room->memory.Slice(offset, part->bytes);
    TD_TRY(Copy(*part, memory, progress));
    add(*part, {room->session, room->region, offset, memory});
    offset += Padded(part->bytes);
  }
  return {};
}

Status Placement::Offer(v1::RunRequest& run, std::span<const size_t> sizes,
                        std::span<const SharedBuffer> out) {
  if (shared_ == nullptr) return {};
  run.clear_shared_outputs();
  for (size_t i = 0; i < std::max(sizes.size(), out.size()); ++i) {
    size_t size = i < sizes.size() ? sizes[i] : 0;
    if (i < out.size() && !out[i].bytes().empty()) {
      size = out[i].bytes().size();
      if (std::optional<Place> place = shared_->pool().Locate(out[i].bytes())) {
        if (place->session == shared_->pool().session()) {
          outputs_[i] = {*std::move(place), /*callers_own=*/true};
          continue;
        }
        stale_.push_back(*std::move(place));
      }
    }
    if (size < kLeastShared) continue;
    TD_ASSIGN_OR_RETURN(const std::optional<Place> room, shared_->Borrow(call_, size));
    if (room) outputs_[i] = {*room};
  }
  for (const auto& [index, room] : outputs_) {
    while (std::cmp_less_equal(run.shared_outputs_size(), index)) run.add_shared_outputs();
    Describe(room.place, *run.mutable_shared_outputs(static_cast<int>(index)));
  }
  return {};
}

Status Placement::Attempt(absl::FunctionRef<Status()> exchange) {
  if (shared_ == nullptr) return exchange();
  RegionPool& pool = shared_->pool();
  std::vector<std::pair<const Place*, Use>> claims;
  bool refused = false;
  const auto claim = [&](const Place& place, Use use) {
    if (pool.Claim(place, use)) {
      claims.emplace_back(&place, use);
    } else {
      refused = true;
    }
  };
  for (const Place& place : stale_) claim(place, Use::kWriting);
  for (const auto& [place, use] : std::exchange(claims, {})) pool.Settle(*place, use);
  for (const Place& place : inputs_) claim(place, Use::kReading);
  for (const auto& [index, room] : outputs_) claim(room.place, Use::kWriting);

  Status status = refused ? Invalid(
                                "a buffer of out overlaps another, or one that the server may "
                                "still be writing to for a run that is under way or that "
                                "ended without an answer; use other memory")
                          : exchange();
  for (const auto& [place, use] : claims) {
    if (HasEnded(status)) pool.Settle(*place, use);
    if (status.reason == kRegionNotFound || status.reason == kConnectionLost) {
      pool.EndSession(place->session);
    }
  }
  return status;
}

Result<Tensor> Placement::Take(size_t index, const TensorType& type, bool keep) const {
  const auto found = outputs_.find(index);
  const size_t size = *ByteSize(type);
  if (found == outputs_.end() || size > found->second.place.memory.bytes().size()) {
    return BadReply("it names shared memory that it was not offered");
  }
  const auto& [place, callers_own] = found->second;
  if (callers_own || !keep || shared_->pool().Lend(place, size)) return place.memory.View(type);
  TD_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte[]> copy, AllocateBytes(size));
  std::memcpy(copy.get(), place.memory.bytes().data(), size);
  return Tensor(type, {copy.get(), size}, copy);
}

std::optional<Place> Placement::LocateUsable(std::span<const std::byte> bytes) const {
  std::optional<Place> place = bytes.empty() ? std::nullopt : shared_->pool().Locate(bytes);
  if (place && place->session != shared_->pool().session()) return std::nullopt;
  return place;
}

Status Placement::Copy(Upload::Part& part, const SharedBuffer& into, Progress& progress) const {
  // Large copies are faster whole, as they then pass the caches by.
  const size_t step = part.source == nullptr ? 64 * kChunkBytes : kChunkBytes;
  for (size_t done = 0; done < part.bytes; done += step) {
    const std::span<std::byte> piece = into.Slice(done, step).bytes();
    TD_TRY(call_.CheckPatience());
    if (part.source == nullptr) {
      std::memcpy(piece.data(), part.tensor.bytes().data() + done, piece.size());
    } else {
      part.read = true;
      TD_TRY(part.source->Read(piece));
    }
    progress.bytes += piece.size();
    call_.Report(progress);
  }
  if (part.source != nullptr) {
    // A later attempt needs no rewinding.
    part = {.tensor = into.View(part.source->type()), .bytes = part.bytes, .message = part.message};
  }
  return {};
}

}  // namespace tensord::client
