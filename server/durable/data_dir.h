// --data-dir, as the rest of the server sees it.
#ifndef TENSORD_SERVER_DURABLE_DATA_DIR_H_
#define TENSORD_SERVER_DURABLE_DATA_DIR_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/cord.h"
#include "server/schedule/scheduler.h"
#include "server/store/backing.h"
#include "server/store/programs.h"

namespace tensord {

// All that a program was loaded from.
struct StoredProgram {
  std::string request;  // The first LoadProgramRequest, serialised, without its `onnx`.
  absl::Cord onnx;
};

// The store's backing, and the same for programs. It has threads of its own for all that waits for
// the disk. Thread-safe.
class DataDir : public Backing {
 public:
  struct Settings {
    std::string path;
    uint64_t max_bytes = 0;
  };
  // `memory` holds the bytes of the stored program.
  using ProgramBuilder = absl::FunctionRef<Task<absl::StatusOr<std::shared_ptr<const Program>>>(
      Scheduler& scheduler, const Caller& owner, StoredProgram stored, Reservation memory)>;
  struct Totals {
    uint64_t bytes = 0;  // That count against --max-data-size.
    size_t entries = 0;
    size_t damaged = 0;
  };

  // Names the folder's tensors in the store without reading them, and builds its programs. Call it
  // before anything else is stored. `scheduler` and `programs` outlive the result.
  static absl::StatusOr<std::unique_ptr<DataDir>> Open(const Settings& settings,
                                                       Scheduler& scheduler, Programs& programs,
                                                       ProgramBuilder build);

  virtual bool HasProgram(const Scope& scope, std::string_view name) const = 0;
  // As Programs::Put and Remove, with the disk first. `stored` is null for one that need not be
  // durable, and that fails if the name has become so meanwhile.
  virtual Task<absl::StatusOr<uint64_t>> PutProgram(const Caller& caller,
                                                    std::shared_ptr<const Program> program,
                                                    const StoredProgram* stored) = 0;
  virtual Task<absl::Status> RemoveProgram(const Caller& caller, std::string_view name) = 0;

  // Folds every log that it can in that time, so that each file holds its tensor as it is. Blocks.
  virtual void FoldAll(absl::Duration patience) = 0;

  virtual Totals totals() const = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_DURABLE_DATA_DIR_H_
