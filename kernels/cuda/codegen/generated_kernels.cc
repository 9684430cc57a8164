#include "kernels/cuda/codegen/generated_kernels.h"

#include <pthread.h>
#include <sys/resource.h>

#include "absl/log/absl_log.h"
#include "kernels/cuda/codegen/map_source.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

// A program that finds the queue full is asked for again at its next run.
constexpr size_t kMostRequests = 64;

}  // namespace

GeneratedKernels::GeneratedKernels(Gpu& gpu, const Tuning& tuning)
    : gpu_(gpu),
      tuning_(tuning),
      enabled_(tuning.generated_kernels != 0),
      thread_([this] { Run(); }) {}

GeneratedKernels::~GeneratedKernels() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

std::shared_ptr<const void> GeneratedKernels::Find(const Map& map, const MapLayout& layout) {
  const std::string key = MapSourceKey(map, layout);
  const absl::MutexLock lock(mutex_);
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    if (!enabled_ || requests_.size() >= kMostRequests) return nullptr;
    found = entries_.try_emplace(key).first;
    requests_.push_back({key, MapSource(map, layout)});
  }
  if (tuning_.await_generated_kernels) {
    mutex_.Await(absl::Condition(this, &GeneratedKernels::Settled));
    found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
  }
  found->second.last_use = ++uses_;
  return found->second.kernel;
}

// Loading and unloading may wait for the GPU's work, so both happen here, without the lock.
void GeneratedKernels::Run() {
  pthread_setname_np(pthread_self(), "nvrtc");
  constexpr int kBehindRequests = 10;
  setpriority(PRIO_PROCESS, 0, kBehindRequests);  // On Linux, of this thread alone.
  for (;;) {
    Request request;
    std::shared_ptr<const void> evicted;
    bool build = false;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(this, &GeneratedKernels::Wanted));
      if (stopping_) return;
      request = std::move(requests_.front());
      build = enabled_ &&
              (entries_.size() - requests_.size() < tuning_.generated_kernels || Evict(evicted));
    }
    evicted = nullptr;
    absl::StatusOr<std::shared_ptr<const void>> kernel;
    if (build) kernel = Build(request.source);

    const absl::MutexLock lock(mutex_);
    requests_.pop_front();
    if (!build) {
      entries_.erase(request.key);
      continue;
    }
    Entry& entry = entries_[request.key];
    entry.waiting = false;
    entry.kernel = kernel.value_or(nullptr);
    if (kernel.ok()) gpu_.NoteNewKernels();
    if (!kernel.ok()) Fail(kernel.status());
  }
}

absl::StatusOr<std::shared_ptr<const void>> GeneratedKernels::Build(const std::string& source) {
  TD_RETURN_IF_ERROR(gpu_.health());
  TD_ASSIGN_OR_RETURN(std::string image, gpu_.runtime().Compile(source, gpu_.info().architecture));
  TD_RETURN_IF_ERROR(gpu_.health());
  const absl::StatusOr<LoadedKernel> loaded =
      gpu_.runtime().LoadKernel(std::move(image), kGeneratedKernelName);
  TD_RETURN_IF_ERROR(gpu_.Check(loaded.status()));
  const auto unload = [&gpu = gpu_, module = loaded->module](const void* /*function*/) {
    if (!gpu.lost()) gpu.runtime().UnloadKernel(module);
  };
  return std::shared_ptr<const void>(loaded->function, unload);
}

bool GeneratedKernels::Evict(std::shared_ptr<const void>& kernel) {
  auto oldest = entries_.end();
  for (auto it = entries_.begin(); it != entries_.end(); ++it) {
    const Entry& entry = it->second;
    if (entry.waiting || entry.kernel.use_count() > 1) continue;
    if (oldest == entries_.end() || entry.last_use < oldest->second.last_use) oldest = it;
  }
  if (oldest == entries_.end()) return false;
  kernel = std::move(oldest->second.kernel);
  entries_.erase(oldest);
  return true;
}

void GeneratedKernels::Fail(const absl::Status& status) {
  if (absl::IsNotFound(status)) {
    enabled_ = false;
    ABSL_LOG(WARNING) << gpu_.name() << " interprets element-wise programs, which is slower, "
                      << "since NVRTC cannot be used: " << status.message();
  } else if (!gpu_.lost() && !std::exchange(warned_, true)) {
    ABSL_LOG(WARNING) << gpu_.name() << " interprets an element-wise program whose kernel could "
                      << "not be built: " << status.message();
  }
}

}  // namespace tensord::cuda
