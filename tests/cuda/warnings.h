#ifndef TENSORD_TESTS_CUDA_WARNINGS_H_
#define TENSORD_TESTS_CUDA_WARNINGS_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/synchronization/mutex.h"

namespace tensord::testing {

// Collects what is logged while it lives.
class Warnings final : public absl::LogSink {
 public:
  Warnings() { absl::AddLogSink(this); }
  ~Warnings() override { absl::RemoveLogSink(this); }

  void Send(const absl::LogEntry& entry) override {
    const absl::MutexLock lock(mutex_);
    lines_.emplace_back(entry.text_message());
  }

  std::vector<std::string> Take() {
    const absl::MutexLock lock(mutex_);
    return std::exchange(lines_, {});
  }

 private:
  absl::Mutex mutex_;
  std::vector<std::string> lines_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_WARNINGS_H_
