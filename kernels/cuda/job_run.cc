#include "kernels/cuda/job_run.h"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/launch.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

using Place = JobPlan::Place;
constexpr size_t kNoMail = JobPlan::kNoMail;

int64_t ReadIndex(const std::byte* data, size_t bytes) {
  int32_t narrow = 0;
  int64_t wide = 0;
  std::memcpy(bytes == sizeof(narrow) ? static_cast<void*>(&narrow) : &wide, data, bytes);
  return bytes == sizeof(narrow) ? narrow : wide;
}

}  // namespace

JobRun::JobRun(Context& context, Owner& owner, Job job, Device::JobDone done,
               Clock::time_point submitted)
    : context_(context),
      owner_(owner),
      job_(std::move(job)),
      done_(std::move(done)),
      plan_(PlanJob(job_, context.tuning)),
      slots_(plan_.slots.size()),
      downloads_(plan_.downloads.size()),
      timer_(context.gpu),
      submitted_(submitted) {}

void JobRun::Start(Seat& seat, bool may_wait) {
  seat_ = &seat;
  may_wait = may_wait && plan_.brief;
  if (SlowToSupply()) {
    return context_.workers.Post([this, may_wait] {
      Supply();
      Enqueue(may_wait);
    });
  }
  Supply();
  if (SlowToEnqueue()) return context_.workers.Post([this, may_wait] { Enqueue(may_wait); });
  Enqueue(may_wait);
}

// Any call to a library may have to load its kernels first.
bool JobRun::SlowToEnqueue() const {
  return status_.ok() && found_.recording == nullptr &&
         (found_.wanted || plan_.uses_libraries || job_.binding->steps.size() > kMostInlineCalls);
}

absl::Status JobRun::Stopped() const {
  return job_.stopped() ? job_.cancellation->status() : context_.gpu.health();
}

// Precedes each launch and copy, to keep a long job only a little ahead of its lane. With the
// driver's queue full the call would block, past the reach of cancellation and of the timeout.
absl::Status JobRun::Pace() {
  constexpr int kStride = 128;
  if (++enqueued_ % kStride != 0) return absl::OkStatus();
  const Marker earlier = std::exchange(pace_, context_.gpu.Mark(seat_->lane));
  return earlier != nullptr ? context_.gpu.Await(earlier) : context_.gpu.health();
}

absl::Status JobRun::Copy(std::byte* to, const std::byte* from, size_t bytes) {
  TD_RETURN_IF_ERROR(Pace());
  return context_.gpu.Copy(seat_->lane, to, from, bytes);
}

// However it goes, the job ends behind a marker: what was enqueued may still use its memory.
void JobRun::Enqueue(bool may_wait) {
  Gpu& gpu = context_.gpu;
  absl::InlinedVector<Checkpoint, 2> checkpoints;  // Those that this thread is to watch.
  const auto note = [&](Clock::time_point& time) {
    Checkpoint checkpoint = {gpu.Mark(seat_->lane), &time};
    may_wait ? checkpoints.push_back(std::move(checkpoint)) : Watch(std::move(checkpoint));
  };
  began_ = uploaded_ = Clock::now();
  if (status_.ok()) status_ = Stopped();
  if (status_.ok() && plan_.uses_libraries && found_.recording == nullptr) PlanLibraryCalls();
  // While the lane is empty, so that no other thread polls an event of it during the capture.
  if (status_.ok() && found_.wanted) MakeRecording();
  if (status_.ok()) status_ = Upload();
  if (status_.ok() && plan_.large_uploads) note(uploaded_);
  if (status_.ok()) status_ = Compute();
  if (status_.ok() && plan_.large_downloads) note(computed_);
  if (status_.ok()) status_ = Download();
  Marker end = gpu.Mark(seat_->lane);

  const auto deadline = Clock::now() + absl::ToChronoNanoseconds(context_.tuning.caller_spin);
  for (Checkpoint& checkpoint : checkpoints) {
    may_wait = may_wait && context_.completions.PassedBy(checkpoint.marker, deadline);
    if (may_wait) *checkpoint.time = Clock::now();
    if (!may_wait) Watch(std::move(checkpoint));
  }
  checkpoints.clear();  // No marker may outlive the job, whose end may be the device's.
  if (may_wait && context_.completions.PassedBy(end, deadline)) {
    end = nullptr;
    return OnPassed();
  }
  context_.completions.When(seat_->lane, std::move(end), [this] { OnPassed(); });
}

void JobRun::Watch(Checkpoint checkpoint) {
  context_.completions.When(seat_->lane, std::move(checkpoint.marker),
                            [time = checkpoint.time] { *time = Clock::now(); });
}

absl::Status JobRun::Upload() {
  absl::Status status;
  bool staged = false;
  for (int i = 0; status.ok() && i < job_.binding->num_inputs; ++i) {
    const JobPlan::SlotUse& use = plan_.slots[i];
    const size_t bytes = job_.binding->slots[i].bytes;
    if (use.place == Place::kNowhere || use.place == Place::kResident || bytes == 0) continue;
    const std::byte* from = job_.inputs[i].data();
    if (use.mail != kNoMail) {
      std::byte* mail = seat_->mailbox + use.mail;
      std::memcpy(mail, from, bytes);
      if (use.place == Place::kOwn) status = Copy(slots_[i].data, mail, bytes);
    } else if (IsPinned(*job_.inputs[i].buffer)) {
      status = Copy(slots_[i].data, from, bytes);
    } else {
      staged = true;
      status = context_.staging.Upload(slots_[i].data, from, bytes, job_.cancellation);
    }
    if (status.ok()) context_.uploaded_bytes.fetch_add(bytes, std::memory_order_relaxed);
  }
  if (status.ok() && plan_.packed.bytes != 0) {
    status = Copy(packed_.data, seat_->mailbox + plan_.packed.mail, plan_.packed.bytes);
  }
  if (staged) context_.gpu.Order(kUploadLane, seat_->lane);
  return status;
}

absl::Status JobRun::Download() {
  for (size_t i = 0; i < downloads_.size(); ++i) {
    const JobPlan::Range& range = plan_.downloads[i];
    if (plan_.slots[range.slot].place == Place::kMapped) continue;
    if (range.mail == kNoMail && !IsPinned(*downloads_[i])) continue;
    std::byte* to = range.mail != kNoMail ? seat_->mailbox + range.mail : downloads_[i]->data();
    TD_RETURN_IF_ERROR(Copy(to, slots_[range.slot].data + range.begin, range.bytes));
  }
  return absl::OkStatus();
}

void JobRun::OnPassed() {
  if (computed_ == Clock::time_point()) computed_ = Clock::now();
  if (context_.gpu.lost()) {
    status_ = context_.gpu.health();
  } else if (std::exchange(seat_->report->raised, 0) != 0) {
    seat_->key_is_clear = false;
    if (status_.ok()) return ReadFaultKey();
  }
  bool pageable = false;
  for (size_t i = 0; status_.ok() && i < downloads_.size(); ++i) {
    const JobPlan::Range& range = plan_.downloads[i];
    if (range.mail != kNoMail) {
      std::memcpy(downloads_[i]->data(), seat_->mailbox + range.mail, range.bytes);
    } else if (!IsPinned(*downloads_[i])) {
      pageable = true;
    }
  }
  if (pageable) return context_.workers.Post([this] { DownloadStaged(); });
  owner_.Finished(this);
}

void JobRun::DownloadStaged() {
  for (size_t i = 0; status_.ok() && i < downloads_.size(); ++i) {
    const JobPlan::Range& range = plan_.downloads[i];
    if (range.mail != kNoMail || IsPinned(*downloads_[i])) continue;
    status_ =
        context_.staging.Download(downloads_[i]->data(), slots_[range.slot].data + range.begin,
                                  range.bytes, job_.cancellation);
  }
  owner_.Finished(this);
}

void JobRun::ReadFaultKey() {
  status_ = context_.gpu.Copy(seat_->lane, reinterpret_cast<std::byte*>(&seat_->report->key),
                              seat_->fault_key, sizeof(kNoFault));
  context_.completions.Then(seat_->lane, [this] {
    status_.Update(context_.gpu.health());
    if (status_.ok()) return ReadFaultEntries();
    owner_.Finished(this);
  });
}

// The operand is as the kernel saw it, since the kernels after a fault do nothing.
void JobRun::ReadFaultEntries() {
  const uint64_t key = seat_->report->key;
  const bool in_ids = (key >> kFaultPositionBits & 1) != 0;
  Fault fault = {.step = static_cast<int>(key >> (kFaultPositionBits + 1)),
                 .position = static_cast<int64_t>(key & ((uint64_t{1} << kFaultPositionBits) - 1))};
  const Step& step = job_.binding->steps[fault.step];
  fault.input = FaultedInput(step, in_ids);
  const View& view = step.inputs[fault.input];
  const size_t width = SizeOf(view.dtype);
  const size_t before = !in_ids && fault.position != 0 ? width : 0;
  const std::byte* from =
      slots_[view.slot].data + view.byte_offset() + fault.position * width - before;
  std::byte* entries = seat_->report->entries;
  if (plan_.slots[view.slot].place == Place::kMapped) {
    std::memcpy(entries, from, before + width);
  } else {
    status_ = context_.gpu.Copy(seat_->lane, entries, from, before + width);
  }
  context_.completions.Then(seat_->lane, [this, fault, entries, before, width]() mutable {
    fault.value = ReadIndex(entries + before, width);
    if (before != 0) fault.previous = ReadIndex(entries, width);
    status_.Update(context_.gpu.health());
    status_.Update(DescribeFault(*job_.binding, fault));
    owner_.Finished(this);
  });
}

Tensor JobRun::Output(size_t index) const {
  const View& view = job_.binding->outputs[index];
  const size_t offset = view.size() == 0 ? 0 : view.byte_offset();
  Tensor tensor = {.dtype = view.dtype, .shape = view.shape};
  if (const int download = plan_.download_of[index]; download >= 0) {
    tensor.buffer = downloads_[download];
    tensor.offset = offset - plan_.downloads[download].begin;
  } else if (!job_.to_host[index]) {
    const Memory& slot = slots_[view.slot];
    tensor.buffer = slot.buffer;
    tensor.offset = slot.data - slot.buffer->data() + offset;
  } else if (view.size() == 0) {
    tensor.buffer = empty_;
  } else {
    tensor.buffer = job_.inputs[view.slot].buffer;
    tensor.offset = job_.inputs[view.slot].offset + offset;
  }
  return tensor;
}

JobResult JobRun::TakeResult() {
  JobResult result = {.status = std::move(status_)};
  const Clock::time_point now = plan_.large_downloads ? Clock::now() : computed_;
  result.timing = {.queue = absl::FromChrono(began_ - submitted_),
                   .compute = absl::FromChrono(computed_ - uploaded_),
                   .transfer = absl::FromChrono((uploaded_ - began_) + (now - computed_))};
  if (result.status.ok() && job_.time_steps) {
    absl::StatusOr<std::vector<float>> seconds = timer_.Seconds();
    result.status = seconds.status();
    if (seconds.ok()) result.step_seconds = *std::move(seconds);
  }
  if (!result.status.ok()) return result;
  for (size_t i = 0; i < job_.binding->outputs.size(); ++i) result.outputs.push_back(Output(i));
  for (const JobPlan::Range& range : plan_.downloads) {
    context_.downloaded_bytes.fetch_add(range.bytes, std::memory_order_relaxed);
  }
  return result;
}

}  // namespace tensord::cuda
