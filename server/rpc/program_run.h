// What a run of a loaded program has that other runs do not.
#ifndef TENSORD_SERVER_RPC_PROGRAM_RUN_H_
#define TENSORD_SERVER_RPC_PROGRAM_RUN_H_

#include "formats/wire_read.h"
#include "server/rpc/service.h"
#include "server/store/program.h"

namespace tensord {

// The methods are listed in the order of their use.
class ProgramRun {
 public:
  explicit ProgramRun(ProgramPtr program) : program_(std::move(program)) {}

  const Program& program() const { return *program_; }

  // Takes the headers and messages of the request's inputs, and leaves those of the plan's; a
  // message is null for an input that the request does not give. Sets the spec's device if the
  // request did not, and its plan if there is one already.
  absl::Status Bind(const v1::RunRequest& request, RunSpec& spec, InputMessages& messages);

  // Compiles the plan that Bind did not find.
  Task<absl::StatusOr<PlanPtr>> Compile(Service& service, const Caller& caller);

  // Holds the inputs to the signature. `resolved` is empty until the refs have been read, and then
  // has the dtype and shape of each input.
  absl::Status Check(const RunSpec& spec, absl::Span<const Tensor> resolved) const;

  // How an error names one of the plan's inputs.
  std::string Describe(int input) const;

 private:
  absl::Status Match(const v1::RunRequest& request);
  absl::Status InProgram(const absl::Status& status) const;

  const ProgramPtr program_;
  // For each of the request's inputs, which of the program's it is; -1 if it only holds a place.
  absl::InlinedVector<int, 4> matches_;
  PlanVariant variant_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_PROGRAM_RUN_H_
