#include "server/shared/shared_run.h"

#include <algorithm>
#include <cstring>

#include "formats/tensor_header.h"
#include "kernels/runtime/thread_work.h"
#include "server/shared/racing.h"

namespace tensord {
namespace {

// Copying less takes no longer than finding out whether it must be copied.
constexpr size_t kLeastInPlace = size_t{64} << 10;
constexpr size_t kPiece = size_t{2} << 20;

class SpanBuffer final : public Buffer {
 public:
  SpanBuffer(const SharedSpan& span, size_t bytes)
      : Buffer(span.data(), bytes, nullptr), mapping_(span.mapping) {}

  // As an input it is never overwritten.
  bool mapped() const override { return true; }

 private:
  const std::shared_ptr<const Mapping> mapping_;
};

BufferPtr InPlace(const SharedSpan& span, DType dtype, size_t bytes) {
  if (bytes < kLeastInPlace || reinterpret_cast<uintptr_t>(span.data()) % SizeOf(dtype) != 0) {
    return nullptr;
  }
  return std::make_shared<SpanBuffer>(span, bytes);
}

// One file may be mapped as several regions.
auto Begin(const SharedSpan* span) {
  return std::pair(span->mapping->file(), span->mapping->offset() + span->offset);
}
auto End(const SharedSpan* span) {
  return std::pair(span->mapping->file(), Begin(span).second + span->size);
}

void Copy(std::byte* to, const std::byte* from, size_t bytes, Workers& workers) {
  if (bytes <= kPiece) {
    std::copy_n(from, bytes, to);
    return;
  }
  workers.ParallelFor(static_cast<int64_t>((bytes + kPiece - 1) / kPiece), [&](int64_t piece) {
    GiveWay();
    const size_t start = piece * kPiece;
    std::memcpy(to + start, from + start, std::min(kPiece, bytes - start));
  });
}

}  // namespace

absl::Status SharedSpan::Check() const {
  if (mapping->intact()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, "REGION_SHRUNK", region,
                   absl::StrCat("the file of the region ", Quote(region), " has shrunk, or its ",
                                "file system is full; nothing was stored. Share a new file"));
}

int SharedRun::AddInput(SharedSpan span) {
  inputs_.push_back(std::move(span));
  return static_cast<int>(inputs_.size()) - 1;
}

void SharedRun::AddOutput(size_t output, SharedSpan span) {
  if (output >= outputs_.size()) outputs_.resize(output + 1);
  outputs_[output] = std::move(span);
}

absl::Status SharedRun::Seal() {
  for (const SharedSpan& span : outputs_) {
    if (span.size != 0) by_place_.push_back(&span);
  }
  std::ranges::sort(by_place_, {}, Begin);
  const auto overlap = std::ranges::adjacent_find(
      by_place_, [](const SharedSpan* a, const SharedSpan* b) { return End(a) > Begin(b); });
  if (overlap == by_place_.end()) return absl::OkStatus();
  const auto [first, second] = std::minmax(overlap[0], overlap[1]);
  return Invalid("the shared memory of outputs ", first - outputs_.data(), " and ",
                 second - outputs_.data(), " overlaps");
}

bool SharedRun::OverlapsAnOutput(const SharedSpan& span) const {
  const auto next = std::ranges::upper_bound(by_place_, Begin(&span), {}, End);
  return next != by_place_.end() && Begin(*next) < End(&span);
}

void SharedRun::WorkInPlace(const Binding& binding) {
  const auto is_large = [](const SharedSpan& span) { return span.size >= kLeastInPlace; };
  if (std::ranges::none_of(inputs_, is_large) && std::ranges::none_of(outputs_, is_large)) return;
  may_race_ = SlotsThatMayRace(binding);
  output_memory_.resize(std::min(outputs_.size(), binding.outputs.size()));
  for (size_t i = 0; i < output_memory_.size(); ++i) {
    const View& view = binding.outputs[i];
    if (!may_race_[view.slot] || view.bytes() > outputs_[i].size) continue;
    if (outputs_[i].mapping != nullptr) {
      output_memory_[i] = InPlace(outputs_[i], view.dtype, view.bytes());
    }
  }
}

BufferPtr SharedRun::Borrow(int input, int slot, DType dtype) const {
  const SharedSpan& span = inputs_[input];
  if (may_race_.empty() || !may_race_[slot] || dtype == DType::kBool || OverlapsAnOutput(span)) {
    return nullptr;
  }
  return InPlace(span, dtype, span.size);
}

absl::Status SharedRun::Read(int input, const Tensor& into, Workers& workers) const {
  const SharedSpan& span = inputs_[input];
  Copy(into.data(), span.data(), span.size, workers);
  TD_RETURN_IF_ERROR(span.Check());
  if (into.dtype != DType::kBool) return absl::OkStatus();
  return CheckBoolBytes({reinterpret_cast<const char*>(into.data()), span.size}, 0);
}

const SharedSpan* SharedRun::RoomFor(size_t output) const {
  return output < outputs_.size() && outputs_[output].mapping != nullptr ? &outputs_[output]
                                                                         : nullptr;
}

const SharedSpan* SharedRun::PlaceOf(size_t output, const Tensor& tensor) const {
  const SharedSpan* room = RoomFor(output);
  return room != nullptr && tensor.bytes() <= room->size ? room : nullptr;
}

size_t SharedRun::BytesToDeliver(const Tensors& outputs) const {
  size_t bytes = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const SharedSpan* place = PlaceOf(i, outputs[i]);
    if (place != nullptr && place->data() != outputs[i].data()) bytes += outputs[i].bytes();
  }
  return bytes;
}

void SharedRun::Deliver(const Tensors& outputs, Workers& workers) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const SharedSpan* place = PlaceOf(i, outputs[i]);
    if (place == nullptr || place->data() == outputs[i].data()) continue;
    Copy(place->data(), outputs[i].data(), outputs[i].bytes(), workers);
  }
}

absl::Status SharedRun::Check() const {
  const Mapping* checked = nullptr;
  for (const std::vector<SharedSpan>* spans : {&inputs_, &outputs_}) {
    for (const SharedSpan& span : *spans) {
      if (span.mapping == nullptr || span.mapping.get() == checked) continue;
      TD_RETURN_IF_ERROR(span.Check());
      checked = span.mapping.get();
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord
