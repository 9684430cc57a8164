#include "kernels/cuda/recordings.h"

#include "absl/hash/hash.h"
#include "absl/log/absl_log.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

// Recording costs about as much as two runs, and the first runs load kernels and size the
// workspace.
constexpr int kSightingsToRecord = 3;
constexpr size_t kMostSightings = 4096;
constexpr size_t kMostEntries = 1024;
// What the driver takes of the GPU's memory: 3.3 KiB on an H100, and a margin.
constexpr size_t kBytesPerLaunch = size_t{8} << 10;
// How much longer than kept memory a recording may lie idle while there is room.
constexpr int kIdleTimes = 12;

}  // namespace

Recording::~Recording() {
  if (!gpu_.lost()) gpu_.runtime().DestroyGraph(graph_);
}

absl::Status Recording::Launch(Lane lane) const {
  TD_RETURN_IF_ERROR(gpu_.health());
  return gpu_.Check(gpu_.runtime().LaunchGraph(graph_, gpu_.stream(lane)));
}

Recordings::Recordings(GpuMemory& memory, const Tuning& tuning) : memory_(memory), tuning_(tuning) {
  memory.set_on_crowded([this] { Clear(); });
}

bool Recordings::HasRoom(size_t launches) const {
  return entries_.size() < kMostEntries && launches_ + launches <= tuning_.recorded_launches &&
         memory_.CanSpare(launches * kBytesPerLaunch);
}

Recordings::Found Recordings::Find(const Key& key, size_t steps) {
  const absl::MutexLock lock(mutex_);
  if (key.kernel_changes < kernel_changes_) return {};
  if (std::exchange(kernel_changes_, key.kernel_changes) != key.kernel_changes) {
    Drop([](const Entry&) { return true; });
    sightings_.clear();
  }
  if (const auto found = entries_.find(key.addresses); found != entries_.end()) {
    // Another binding can have this one's address only once this one is gone.
    if (!found->second.binding.expired()) {
      found->second.used = Clock::now();
      return {found->second.recording};
    }
    Drop([](const Entry& entry) { return entry.binding.expired(); });
  }
  if (sightings_.size() == kMostSightings) sightings_.clear();
  const size_t hash = absl::HashOf(key.addresses);
  if (++sightings_[hash] < kSightingsToRecord) return {};
  sightings_.erase(hash);
  const bool has_room = HasRoom(steps);
  lacked_room_ |= !has_room;
  return {.wanted = has_room};
}

void Recordings::Add(const Key& key, const Made& made) {
  const absl::MutexLock lock(mutex_);
  if (!made.ok() && !absl::IsOutOfRange(made.status()) && !std::exchange(warned_, true)) {
    ABSL_LOG(WARNING) << "a GPU launches the kernels of a job singly, which is slower, since they "
                      << "could not be recorded: " << made.status().message();
  }
  std::shared_ptr<const Recording> recording = made.value_or(nullptr);
  if (key.kernel_changes != kernel_changes_ || entries_.contains(key.addresses)) return;
  if (recording != nullptr && !HasRoom(recording->launches())) {
    lacked_room_ = true;
    recording = nullptr;
  }
  if (entries_.size() == kMostEntries) return;
  launches_ += recording != nullptr ? recording->launches() : 0;
  memory_.set_graph_bytes(launches_ * kBytesPerLaunch);
  entries_[key.addresses] = {key.binding, std::move(recording), Clock::now()};
}

void Recordings::Drop(absl::FunctionRef<bool(const Entry&)> unwanted) {
  for (auto it = entries_.begin(); it != entries_.end();) {
    const auto entry = it++;
    if (!unwanted(entry->second)) continue;
    if (entry->second.recording != nullptr) dropped_.push_back(std::move(entry->second.recording));
    entries_.erase(entry);
  }
}

void Recordings::Sweep(absl::FunctionRef<bool(const Entry&)> unwanted) {
  decltype(dropped_) dropped;  // Destroyed after the lock is released.
  const absl::MutexLock lock(mutex_);
  Drop(unwanted);
  dropped.swap(dropped_);
  for (const auto& recording : dropped) launches_ -= recording->launches();
  memory_.set_graph_bytes(launches_ * kBytesPerLaunch);
}

void Recordings::Trim() {
  absl::Duration patience = tuning_.idle_time;
  {
    const absl::MutexLock lock(mutex_);
    if (!std::exchange(lacked_room_, false)) patience *= kIdleTimes;
  }
  const Clock::time_point oldest = Clock::now() - absl::ToChronoNanoseconds(patience);
  Sweep([&](const Entry& entry) { return entry.used <= oldest || entry.binding.expired(); });
}

void Recordings::Clear() {
  Sweep([](const Entry&) { return true; });
}

}  // namespace tensord::cuda
