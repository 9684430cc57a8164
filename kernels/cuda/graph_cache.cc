#include "kernels/cuda/graph_cache.h"

#include <cstring>

#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

constexpr size_t kMostGraphs = 128;
// Building a graph costs as much as dozens of launches, so a sequence must recur first.
constexpr int kSightingsToBuild = 4;

// Padding may make equal parameters differ, which costs only an update.
bool Same(const KernelLaunch& a, const KernelLaunch& b) {
  return a.grid_x == b.grid_x && a.grid_y == b.grid_y && a.block == b.block &&
         std::memcmp(a.parameters, b.parameters, a.parameter_bytes) == 0;
}

}  // namespace

void LaunchList::Clear() {
  launches_.clear();
  offsets_.clear();
  parameters_.clear();
}

void LaunchList::Add(const KernelLaunch& launch) {
  launches_.push_back(launch);
  offsets_.push_back(parameters_.size());
  parameters_.resize(parameters_.size() + launch.parameter_bytes / sizeof(std::max_align_t) + 1);
  std::memcpy(&parameters_[offsets_.back()], launch.parameters, launch.parameter_bytes);
}

KernelLaunch LaunchList::operator[](size_t index) const {
  KernelLaunch launch = launches_[index];
  launch.parameters = &parameters_[offsets_[index]];
  return launch;
}

GraphCache::~GraphCache() {
  for (auto& [key, entry] : entries_) Drop(entry);
}

bool GraphCache::Replay(const LaunchList& launches,
                        absl::Span<const std::shared_ptr<const void>> generated) {
  const absl::MutexLock lock(mutex_);
  key_.clear();
  for (size_t i = 0; i < launches.size(); ++i) key_.push_back(launches[i].function);
  if (entries_.size() >= kMostGraphs && !entries_.contains(key_)) return false;
  Entry& entry = entries_[key_];
  entry.recent = true;
  if (entry.graph == nullptr && ++entry.sightings < kSightingsToBuild) return false;
  if (entry.graph == nullptr) entry.generated.assign(generated.begin(), generated.end());
  if (Prepare(entry, launches).ok() &&
      gpu_.runtime().LaunchGraph(entry.graph, gpu_.stream(kQuickLane)).ok()) {
    return true;
  }
  Drop(entry);  // If the error is more than the graph's, the plain launches report it.
  return false;
}

absl::Status GraphCache::Prepare(Entry& entry, const LaunchList& launches) {
  if (entry.graph == nullptr) {
    std::vector<KernelLaunch> nodes(launches.size());
    for (size_t i = 0; i < nodes.size(); ++i) nodes[i] = launches[i];
    TD_ASSIGN_OR_RETURN(entry.graph, gpu_.runtime().CreateGraph(nodes));
  } else {
    for (size_t i = 0; i < launches.size(); ++i) {
      if (Same(launches[i], entry.current[i])) continue;
      TD_RETURN_IF_ERROR(gpu_.runtime().UpdateGraph(entry.graph, i, launches[i]));
    }
  }
  entry.current = launches;
  return absl::OkStatus();
}

void GraphCache::Drop(Entry& entry) {
  if (entry.graph != nullptr && !gpu_.lost()) gpu_.runtime().DestroyGraph(entry.graph);
  entry = {};
}

void GraphCache::Trim() {
  const absl::MutexLock lock(mutex_);
  if (entries_.size() < kMostGraphs) return;
  for (auto it = entries_.begin(); it != entries_.end();) {
    if (std::exchange(it->second.recent, false)) {
      ++it;
    } else {
      Drop(it->second);
      entries_.erase(it++);
    }
  }
}

}  // namespace tensord::cuda
