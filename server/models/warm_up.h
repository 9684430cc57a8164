// The runs that a model makes before it serves, so that its first client meets no cold start.
#ifndef TENSORD_SERVER_MODELS_WARM_UP_H_
#define TENSORD_SERVER_MODELS_WARM_UP_H_

#include "formats/input_file.h"
#include "server/models/triton_config.h"
#include "server/schedule/scheduler.h"
#include "server/store/program.h"

namespace tensord {

// Both block, until done or until `caller` is cancelled.

// One run with each free size 1, on made-up elements. Its failure says nothing of the model.
absl::Status TrialRun(Scheduler& scheduler, const Caller& caller, const Program& program);

// `open` opens an input's file.
absl::Status RunWarmup(Scheduler& scheduler, const Caller& caller, const Program& program,
                       const WarmupRequest& request,
                       absl::FunctionRef<absl::StatusOr<InputFile>(std::string_view)> open);

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_WARM_UP_H_
