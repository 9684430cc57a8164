// From a graph to a plan, and what can be said of a plan without running it.
#ifndef TENSORD_KERNELS_RUNTIME_COMPILE_H_
#define TENSORD_KERNELS_RUNTIME_COMPILE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/builder.h"
#include "kernels/graph/graph.h"
#include "kernels/graph/registry.h"

namespace tensord {

struct Plan;

struct PlanOptions {
  int64_t max_nodes = 100000;        // Also the steps of one binding.
  int64_t max_outputs = 16384;       // Also the length of a list that is read on the host.
  int64_t max_iterations = 1000000;  // Of all the loops and scans of one run.
  bool optimize = true;
  Evaluator evaluator = nullptr;
  // As in BuildOptions.
  bool host_only = false;
  Precision precision = Precision::kFloat32;
};

// Resolves names and attributes, orders the nodes, drops those that no output needs, computes those
// that depend only on constants and cuts the rest into segments. The plan refers to `registry`, and
// to nothing of `graph` but its constants' buffers.
absl::StatusOr<std::shared_ptr<const Plan>> Compile(const Graph& graph, const Registry& registry,
                                                    const PlanOptions& options);

// The host memory of the constants that Compile computed or copied, which nobody was charged for.
size_t FoldedBytes(const Plan& plan);

// The dtypes and shapes of the outputs, for inputs of these dtypes and shapes (one for each of the
// graph's; no buffers needed). Nullopt if they depend on the inputs' elements.
absl::StatusOr<std::optional<Tensors>> InferOutputs(const Plan& plan,
                                                    absl::Span<const Tensor> inputs);

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_COMPILE_H_
