// From a source to a Program, for LoadProgram and the model folder alike.
#ifndef TENSORD_SERVER_MODELS_PROGRAM_BUILD_H_
#define TENSORD_SERVER_MODELS_PROGRAM_BUILD_H_

#include "absl/functional/function_ref.h"
#include "server/schedule/scheduler.h"
#include "server/store/program.h"

namespace tensord {

// Fills the source that it is given, and charges it.
using SourceReader = absl::FunctionRef<absl::Status(ProgramSource&)>;

// When the resident tensors that a program refers to must exist.
enum class RefsNeeded : uint8_t { kAtRun, kAtLoad };

// Reads, looks the refs up, compiles, finds the signature, and turns `memory` into a resident
// charge. It takes long, so gRPC's threads do not call it.
Task<absl::StatusOr<ProgramPtr>> BuildProgram(Scheduler& scheduler, const Caller& caller,
                                              ProgramSettings settings, Allowance memory,
                                              SourceReader read, RefsNeeded refs_needed);

// The settings as a client words them, checked.
absl::StatusOr<ProgramSettings> ReadSettings(const Scheduler& scheduler, std::string_view name,
                                             std::string_view device, int max_batch,
                                             std::string_view precision);
absl::Status CheckProgramName(std::string_view name);
std::string_view PrecisionName(Precision precision);

// Compiles a graph of a program, once its PlanBytes are in `memory`. The plan takes those and what
// else it needs, and holds them as resident.
absl::StatusOr<PlanPtr> CompileResident(const Scheduler& scheduler, const Graph& graph,
                                        const PlanOptions& options, Allowance& memory);

// `failure`, unless it says to try again later and `memory` has asked for more than can ever fit.
absl::Status Final(const Scheduler& scheduler, const Allowance& memory, const absl::Status& failure,
                   const Caller* caller = nullptr);

// Counts all of `memory` as resident for as long as the result lives.
absl::StatusOr<BufferPtr> HoldResident(const Scheduler& scheduler, Reservation memory);

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_PROGRAM_BUILD_H_
