#ifndef TENSORD_SERVER_STORE_PROGRAM_H_
#define TENSORD_SERVER_STORE_PROGRAM_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "formats/program_source.h"
#include "kernels/runtime/compile.h"
#include "server/store/model_config.h"

namespace tensord {

struct ProgramStatistics;

using PlanPtr = std::shared_ptr<const Plan>;

// How a run differs from the usual one in ways that need a plan of their own.
struct PlanVariant {
  std::vector<std::string> outputs;   // None for the program's own.
  absl::InlinedVector<bool, 8> kept;  // As in Graph, without trailing `false`.
  std::vector<int> replaced;          // The constant inputs that the run gives, in order.
  bool portable = false;  // The program is packed for the CPU, and the run may go elsewhere.

  bool operator==(const PlanVariant&) const = default;
  bool usual() const { return outputs.empty() && kept.empty() && replaced.empty() && !portable; }
};

// What a program is loaded with, beside its graph.
struct ProgramSettings {
  std::string name;
  std::string device;
  int max_batch = 0;
  Precision precision = Precision::kFloat32;
  int64_t model_version = 1;
  bool is_onnx = false;
  std::shared_ptr<const ModelConfig> config;  // Null unless it has a config.pbtxt.
};

// One version of a loaded program. A run keeps it even if the name is replaced. Thread-safe.
class Program {
 public:
  struct Parts {
    ProgramSettings settings;
    PlanOptions options;
    std::unique_ptr<ProgramSource> source;
    // If the source's graph is for the CPU alone, yet the server has a GPU: the same for any
    // device.
    std::optional<Graph> portable;
    PlanPtr plan;
    std::vector<ValueSpec> outputs;
    size_t bytes = 0;
    BufferPtr charge;  // Holds what the source was charged.
  };

  explicit Program(Parts parts);
  ~Program();

  const std::string& name() const { return parts_.settings.name; }
  const std::string& device() const { return parts_.settings.device; }
  int max_batch() const { return parts_.settings.max_batch; }
  Precision precision() const { return parts_.settings.precision; }
  int64_t model_version() const { return parts_.settings.model_version; }
  bool is_onnx() const { return parts_.settings.is_onnx; }
  const ModelConfig* config() const { return parts_.settings.config.get(); }
  bool has_portable() const { return parts_.portable.has_value(); }
  // Of the runs of that space's callers alone, since all may run a model of the folder.
  ProgramStatistics& statistics(std::string_view space) const;
  size_t bytes() const { return parts_.bytes; }
  const ProgramSource& source() const { return *parts_.source; }
  // Those with a default come last.
  const std::vector<ProgramSource::Parameter>& inputs() const { return source().parameters; }
  const std::vector<ValueSpec>& outputs() const { return parts_.outputs; }

  // The place in inputs() of the one that has this name.
  absl::StatusOr<int> FindInput(std::string_view name) const;
  // "x float32[n,3], mask bool[n]", cut if long.
  std::string DescribeInputs() const;

  // Null unless it is the usual one, or was kept lately.
  PlanPtr FindPlan(const PlanVariant& variant) const;
  // It borrows from the program and from `variant`.
  Graph GraphFor(const PlanVariant& variant) const;
  PlanOptions OptionsFor(const PlanVariant& variant) const;
  void KeepPlan(const PlanVariant& variant, PlanPtr plan) const;

 private:
  const Parts parts_;
  const std::unique_ptr<ProgramStatistics> statistics_;  // Of the unnamed space.
  absl::flat_hash_map<std::string_view, int> input_by_name_;
  mutable absl::Mutex mutex_;
  mutable absl::flat_hash_map<std::string, std::unique_ptr<ProgramStatistics>> statistics_by_space_
      ABSL_GUARDED_BY(mutex_);
  // The one used last comes first.
  mutable std::vector<std::pair<PlanVariant, PlanPtr>> variants_ ABSL_GUARDED_BY(mutex_);
};

using ProgramPtr = std::shared_ptr<const Program>;

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_PROGRAM_H_
