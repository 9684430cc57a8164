#ifndef TENSORD_KERNELS_RUNTIME_NODE_RESOLVER_H_
#define TENSORD_KERNELS_RUNTIME_NODE_RESOLVER_H_

#include <string_view>
#include <vector>

#include "kernels/runtime/plan.h"

namespace tensord {

// Gives each parameter of one node its value or setting. A value of kNone gives nothing.
class NodeResolver {
 public:
  NodeResolver(Plan& plan, PlanNode& node);

  absl::Status ByName(std::string_view name, int value);
  // Takes the next parameter that no input has taken, so call it after ByName.
  absl::Status ByPosition(int value);
  absl::Status Attribute(std::string_view name, const Literal& literal);
  // Returns the parameter's position.
  absl::StatusOr<int> Subgraph(std::string_view name);
  // Fills in defaults, and says what is missing.
  absl::Status Finish();

  bool Given(std::string_view name) const;

 private:
  const std::vector<Parameter>& parameters() const { return node_.schema->parameters(); }
  absl::Status Claim(int index);
  absl::Status Connect(int index, int value);

  Plan& plan_;
  PlanNode& node_;
  std::vector<bool> given_;
  int next_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_NODE_RESOLVER_H_
