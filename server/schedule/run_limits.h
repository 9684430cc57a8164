// The limits on a run that are not about memory.
#ifndef TENSORD_SERVER_SCHEDULE_RUN_LIMITS_H_
#define TENSORD_SERVER_SCHEDULE_RUN_LIMITS_H_

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/graph/graph.h"

namespace tensord {

struct RunLimits {
  size_t max_requests = 4096;
  size_t max_rank = kMaxRank;
  size_t max_nesting = 16;
  size_t max_name_size = 512;
  absl::Duration max_run_time = absl::InfiniteDuration();
  absl::Duration max_backlog = absl::InfiniteDuration();

  absl::Status CheckRank(Dims shape) const {
    return shape.size() <= max_rank ? absl::OkStatus() : TooManyAxes(shape);
  }
  // For a name that is about to be given to a tensor or a program.
  absl::Status CheckNewName(std::string_view name) const;
  absl::Status CheckNesting(absl::Span<const GraphNode> nodes) const;

 private:
  absl::Status TooManyAxes(Dims shape) const;
};

// With those of bodies.
size_t CountNodes(absl::Span<const GraphNode> nodes);

// An estimate of what a plan takes beside its constants.
size_t PlanBytes(const Graph& graph);

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_RUN_LIMITS_H_
