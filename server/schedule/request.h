// A run as the scheduler takes it. Free of gRPC and protobuf.
#ifndef TENSORD_SERVER_SCHEDULE_REQUEST_H_
#define TENSORD_SERVER_SCHEDULE_REQUEST_H_

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/cord.h"
#include "formats/tensor_header.h"
#include "kernels/graph/graph.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/explanation.h"
#include "kernels/runtime/plan.h"
#include "kernels/runtime/task.h"
#include "server/store/scope.h"

namespace tensord {

class CallRecord;
class Line;
class SharedRun;

// Who asks, and for how long.
struct Caller {
  Scope scope;
  Cancellation cancellation;
  // Callers with the same number share one fair part of the server. 0 is the server itself.
  uint64_t client = 0;
  CallRecord* record = nullptr;  // For the log and traces; null if there is no call.
  absl::Time deadline = absl::InfiniteFuture();  // The cancellation's, if it is known.
};

// All text is borrowed from the message.
struct RunSpec {
  Graph graph;
  absl::InlinedVector<TensorHeader, 2> inputs;  // One for each of the graph's.
  std::vector<std::string_view> store_as;
  std::vector<std::string_view> release;
  // 0 for never; left out, as each name had it before.
  std::optional<uint32_t> idle_seconds;
  bool durable = false;  // What is stored is on disk before the reply.
  std::string_view device;
  size_t message_bytes = 0;  // In memory until the run has read its inputs.
  bool is_put = false;       // The graph only passes its one input on, to be stored.
  // If set, the run gets its memory after those before its place, and then leaves the line.
  Line* line = nullptr;
  uint64_t place = 0;
  SharedRun* shared = nullptr;  // Null unless an input or an output lies in shared memory.

  // A loaded program's plan, in place of `graph`; `inputs` has an entry for each of the plan's.
  std::shared_ptr<const Plan> plan;
  // With `plan`. Above 1, it promises that no row along the first axis of the outputs depends on
  // another row of the inputs, and lets waiting runs be joined up to this many rows.
  int max_batch = 0;
  // kPlan runs and changes nothing, and gives no outputs.
  enum class Explain : uint8_t { kNo, kPlan, kRun };
  Explain explain = Explain::kNo;
};

struct RunOutcome {
  // These three are set as soon as they are known, for a failed run too.
  std::shared_ptr<const Plan> plan;
  const Device* device = nullptr;
  Timing timing;

  // Those that are not stored are on the host. After an update in place, the others have no buffer.
  Tensors outputs;
  // For each entry of store_as; 0 for an empty one.
  absl::InlinedVector<uint64_t, 2> versions;
  Explanation explanation;  // If the spec asks for one.

  // How many runs shared the execution, and their rows together. Both are 0 for a run alone.
  int joined_runs = 0;
  int64_t joined_rows = 0;
  // Of the runs that shared an execution, one has this. A run alone has it too.
  bool first_of_batch = true;
};

// The caller's side of a run. The scheduler makes one call at a time.
class RunPeer {
 public:
  virtual ~RunPeer() = default;

  // How an error names an input: "inputs[1]".
  virtual std::string Describe(int input) const = 0;
  // After each reading of the refs. `values` begins with the dtype and shape of each input.
  virtual absl::Status CheckRefs(absl::Span<const Tensor> /*values*/) const {
    return absl::OkStatus();
  }
  // Writes an inline input's elements to a host tensor. Once for each input at most.
  virtual absl::Status Fill(int input, const Tensor& into) = 0;
  // The next 1 to `most` bytes of the chunked inputs, which come in order.
  virtual Task<absl::StatusOr<absl::Cord>> NextChunk(size_t most) = 0;
  // The run is about to wait, or to compute for long: send what was being held back for it, whose
  // memory may be the very memory that it waits for.
  virtual void WillTakeLong() {}
  // Whether BuildReply would take too long for a thread of gRPC's or of a device's.
  virtual bool ReplyIsSlow(const RunOutcome& outcome) const = 0;
  // The last thing that can fail before anything is stored; `versions` is not yet set. The memory
  // that the reply needs is split off `reservation`.
  virtual absl::Status BuildReply(const RunOutcome& outcome, Reservation& reservation) = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_REQUEST_H_
