#include "server/schedule/run_inputs.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "kernels/tensor/host_memory.h"
#include "server/shared/shared_run.h"

namespace tensord {
namespace {

absl::Status Append(const Tensor& into, size_t offset, const absl::Cord& chunk) {
  Accelerator* gpu = into.buffer->device();
  for (const std::string_view piece : chunk.Chunks()) {
    if (into.dtype == DType::kBool) TD_RETURN_IF_ERROR(CheckBoolBytes(piece, offset));
    const auto* bytes = reinterpret_cast<const std::byte*>(piece.data());
    if (gpu != nullptr) {
      TD_RETURN_IF_ERROR(gpu->Write(into.buffer, offset, {bytes, piece.size()}));
    } else {
      std::memcpy(into.data() + offset, bytes, piece.size());
    }
    offset += piece.size();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AllocateCharged(Tensor& tensor, Reservation& reservation) {
  TD_RETURN_IF_ERROR(reservation.Ensure(tensor.bytes()));
  if (tensor.buffer == nullptr) {
    TD_ASSIGN_OR_RETURN(tensor.buffer, AllocateHost(tensor.bytes()));
  }
  tensor.buffer->set_charge(reservation.Split(tensor.bytes()));
  return absl::OkStatus();
}

absl::Status RunInputs::About(int input, const absl::Status& status) const {
  return status.ok() ? status : Within(peer_.Describe(input), status);
}

absl::Status RunInputs::Declare() {
  values_ = NewValues(plan_);
  for (int i = 0; i < count(); ++i) {
    const TensorHeader& header = spec_.inputs[i];
    if (Is(i, Source::kRef)) {
      TD_RETURN_IF_ERROR(About(i, caller_.scope.CheckName(header.ref)));
      refs_.push_back({.name = header.ref, .version = header.version});
      ref_inputs_.push_back(i);
    } else if (!Is(i, Source::kAbsent)) {
      Tensor& tensor = values_[i];
      tensor.dtype =
          header.dtype.value_or(DefaultDType(plan_.inputs[i].wanted_dtype, header.all_bool));
      tensor.shape = header.shape;
      size_t& total = Is(i, Source::kInline) ? inline_bytes_ : chunked_bytes_;
      total = SaturatingAdd(total, tensor.bytes());
    }
  }
  return absl::OkStatus();
}

Task<absl::Status> RunInputs::ReadRefs() {
  std::optional<absl::Status> status = parts_.store.TryRead(caller_.scope, absl::MakeSpan(refs_));
  if (!status) {
    peer_.WillTakeLong();
    status = co_await parts_.store.Read(caller_.scope, absl::MakeSpan(refs_), parts_.workers);
  }
  co_return status->ok() ? AdoptRefs() : *status;
}

absl::Status RunInputs::AdoptRefs() {
  for (size_t r = 0; r < refs_.size(); ++r) {
    const int input = ref_inputs_[r];
    const TensorHeader& header = spec_.inputs[input];
    const Tensor& tensor = refs_[r].found->tensor();
    if (header.dtype.value_or(tensor.dtype) != tensor.dtype ||
        (!header.shape.empty() && header.shape != tensor.shape)) {
      return About(input, Invalid(Quote(header.ref), " is ", tensor.dtype, FormatDims(tensor.shape),
                                  ", which is not the dtype and shape given with the ref; leave ",
                                  "them out to take it as it is"));
    }
    values_[input] = tensor;
  }
  return peer_.CheckRefs(values_);
}

bool RunInputs::ForgetRefs() {
  for (Store::Lookup& ref : refs_) ref.found = nullptr;
  for (const int input : ref_inputs_) values_[input].buffer = nullptr;
  return !refs_.empty();
}

const Store::Lookup* RunInputs::RefAt(int value) const {
  const auto it = std::ranges::lower_bound(ref_inputs_, value);
  return it != ref_inputs_.end() && *it == value ? &refs_[it - ref_inputs_.begin()] : nullptr;
}

bool RunInputs::ReadsAnyOf(absl::Span<const std::string_view> names) const {
  if (names.empty() || refs_.empty()) return false;
  const absl::flat_hash_set<std::string_view> set(names.begin(), names.end());
  return std::ranges::any_of(refs_,
                             [&](const Store::Lookup& ref) { return set.contains(ref.name); });
}

absl::StatusOr<bool> RunInputs::FillSettings() {
  bool known = true;
  for (const int value : plan_.segments[0].host_inputs) {
    Tensor& tensor = values_[value];
    TD_RETURN_IF_ERROR(CheckHostInput(plan_, tensor));
    if (value < count() && Is(value, Source::kInline)) {
      TD_ASSIGN_OR_RETURN(tensor.buffer, AllocateHost(tensor.bytes()));
      TD_RETURN_IF_ERROR(Fill(value));
    }
    known = known && tensor.buffer != nullptr && tensor.on_host();
  }
  return known;
}

size_t RunInputs::HostBytes(const Target& target) const {
  if (target.gpu != nullptr) return inline_bytes_;
  size_t bytes = sent_bytes();
  for (const Store::Lookup& ref : refs_) {
    if (ref.found->At(nullptr) == nullptr)
      bytes = SaturatingAdd(bytes, ref.found->tensor().bytes());
  }
  return bytes;
}

bool RunInputs::slow_to_fill() const { return inline_bytes_ > kLongCopy; }

absl::Status RunInputs::Fill(int input) {
  const int shared = spec_.inputs[input].shared;
  return About(input, shared < 0 ? peer_.Fill(input, values_[input])
                                 : spec_.shared->Read(shared, values_[input], parts_.workers));
}

void RunInputs::BorrowShared() {
  const std::vector<int>& slots = plan_.segments[0].inputs;
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    const int input = slots[slot];
    if (input >= count() || spec_.inputs[input].shared < 0) continue;
    Tensor& tensor = values_[input];
    if (tensor.buffer != nullptr) continue;
    tensor.buffer = spec_.shared->Borrow(spec_.inputs[input].shared, slot, tensor.dtype);
  }
}

absl::Status RunInputs::FillInline(Reservation& reservation) {
  for (int i = 0; i < count(); ++i) {
    if (!Is(i, Source::kInline)) continue;
    const bool filled = values_[i].buffer != nullptr;
    TD_RETURN_IF_ERROR(AllocateCharged(values_[i], reservation));
    values_[i].buffer->set_writable(!values_[i].buffer->mapped());
    if (!filled) TD_RETURN_IF_ERROR(Fill(i));
  }
  return absl::OkStatus();
}

absl::Status RunInputs::AllocateChunked(const Target& target, Reservation& reservation) {
  for (int i = 0; i < count(); ++i) {
    if (Is(i, Source::kChunked)) values_[i].buffer = nullptr;
  }
  for (int i = 0; i < count(); ++i) {
    if (!Is(i, Source::kChunked)) continue;
    if (target.gpu == nullptr) {
      TD_RETURN_IF_ERROR(AllocateCharged(values_[i], reservation));
    } else {
      TD_ASSIGN_OR_RETURN(values_[i].buffer, target.gpu->Allocate(values_[i].bytes()));
    }
  }
  return absl::OkStatus();
}

Task<absl::Status> RunInputs::ReceiveChunks(Target& target, Reservation& reservation) {
  // The run before may have left this coroutine on a GPU's completion thread, which copying would
  // hold up.
  if (target.gpu != nullptr) co_await MoveTo(parts_.workers);
  absl::Status status = AllocateChunked(target, reservation);
  if (IsDeviceFull(status) && parts_.store.DropReplicas(target.gpu)) {
    status = AllocateChunked(target, reservation);
  }
  if (IsDeviceFull(status) && !target.named) {
    target = parts_.placement.cpu();
    status = AllocateChunked(target, reservation);
  }
  std::vector<std::pair<int, int>> order;
  for (int i = 0; i < count(); ++i) {
    if (Is(i, Source::kChunked)) order.emplace_back(spec_.inputs[i].position, i);
  }
  std::ranges::sort(order);
  for (size_t i = 0; status.ok() && i < order.size(); ++i)
    status = co_await Receive(order[i].second);
  co_return status;
}

Task<absl::Status> RunInputs::Receive(int input) {
  Tensor& tensor = values_[input];
  Accelerator* gpu = tensor.buffer->device();
  for (size_t offset = 0; offset < tensor.bytes();) {
    TD_CO_ASSIGN_OR_RETURN(const absl::Cord chunk,
                           co_await peer_.NextChunk(tensor.bytes() - offset));
    if (chunk.size() > kLongCopy) co_await MoveTo(parts_.workers);
    TD_CO_RETURN_IF_ERROR(About(input, Append(tensor, offset, chunk)));
    offset += chunk.size();
  }
  tensor.buffer->set_writable(true);
  if (gpu == nullptr) co_return absl::OkStatus();
  const auto finish = [&](Device::BufferDone done) {
    gpu->FinishWrites(std::move(tensor.buffer), std::move(done));
  };
  TD_CO_ASSIGN_OR_RETURN(tensor.buffer, co_await Await<absl::StatusOr<BufferPtr>>(finish));
  co_await MoveTo(parts_.workers);
  co_return absl::OkStatus();
}

bool RunInputs::UseCopiesAt(const Target& target) {
  if (parts_.placement.gpus().empty()) return true;
  bool all = true;
  for (size_t r = 0; r < refs_.size(); ++r) {
    BufferPtr copy = refs_[r].found->At(target.gpu);
    all = all && copy != nullptr;
    if (copy != nullptr) values_[ref_inputs_[r]].buffer = std::move(copy);
  }
  for (int i = 0; i < count(); ++i) {
    if (Is(i, Source::kChunked) && values_[i].buffer->device() != target.gpu) all = false;
  }
  return all;
}

Task<absl::StatusOr<BufferPtr>> RunInputs::Replicate(Resident& resident, const BufferPtr& held,
                                                     Accelerator* gpu, Reservation& reservation) {
  for (;;) {
    if (BufferPtr copy = resident.At(gpu)) co_return copy;
    const auto claim = [&](auto done) { resident.ClaimCopy(gpu, std::move(done)); };
    const bool mine = co_await Await<bool>(claim);
    if (mine) break;
    // Each waiter that found nothing would otherwise go on inside the one before it.
    co_await MoveTo(parts_.workers);
  }
  absl::StatusOr<BufferPtr> copy = held;  // This run may hold a replica that has been dropped.
  if (gpu == nullptr) {
    const absl::StatusOr<Tensor> fetched = co_await Fetch(resident.tensor(), reservation);
    copy = fetched.ok() ? absl::StatusOr<BufferPtr>(fetched->buffer) : fetched.status();
  } else if (held->device() != gpu) {
    const auto import = [&](Device::BufferDone done) {
      gpu->Import(resident.tensor().buffer, std::move(done));
    };
    copy = co_await Await<absl::StatusOr<BufferPtr>>(import);
  }
  const bool keep = copy.ok() && parts_.admission.MakeResident(**copy, /*is_replica=*/true).ok();
  resident.FinishCopy(gpu, keep ? *copy : nullptr);
  co_return copy;
}

Task<absl::Status> RunInputs::BringTo(const Target& target, Reservation& reservation) {
  for (size_t r = 0; r < refs_.size(); ++r) {
    BufferPtr& buffer = values_[ref_inputs_[r]].buffer;
    TD_CO_ASSIGN_OR_RETURN(buffer,
                           co_await Replicate(*refs_[r].found, buffer, target.gpu, reservation));
  }
  // Chunks that went to a GPU which then proved too full for the run.
  for (int i = 0; target.gpu == nullptr && i < count(); ++i) {
    if (!Is(i, Source::kChunked) || values_[i].on_host()) continue;
    TD_CO_ASSIGN_OR_RETURN(values_[i], co_await Fetch(values_[i], reservation));
  }
  co_return absl::OkStatus();
}

void RunInputs::Clear() {
  values_.clear();
  refs_.clear();
  ref_inputs_.clear();
}

}  // namespace tensord
