// What is done once to a program's graph, whatever its outputs and sizes will be.
#ifndef TENSORD_KERNELS_REWRITE_REWRITE_H_
#define TENSORD_KERNELS_REWRITE_REWRITE_H_

#include <deque>
#include <string>
#include <vector>

#include "kernels/runtime/compile.h"
#include "kernels/tensor/reservation.h"

namespace tensord {

// A graph, and what it borrows.
struct Editable {
  Graph& graph;
  // New constants go here. Those of it that the graph stops reading are emptied, unless `shared`.
  std::deque<Tensor>& constants;
  std::deque<std::string>& names;
  // The inputs that a run may give, so that their constant is only a default.
  absl::Span<const int> defaults;
  // Pays for new constants, and gets back the bytes of those that are emptied.
  Budget& memory;
  bool shared = false;  // Another graph borrows the same constants.
};

// Folds batch norms into convolutions, rounds weights to the options' precision, and lays them out
// for the CPU if the options are `host_only`, else for GPUs. The graph must then be compiled with
// these options. Its nodes and inputs keep their numbers. A graph that does not compile is left as
// it is. Fails only for lack of memory.
absl::Status Rewrite(const Editable& program, const Registry& registry, const PlanOptions& options);

}  // namespace tensord

#endif  // TENSORD_KERNELS_REWRITE_REWRITE_H_
