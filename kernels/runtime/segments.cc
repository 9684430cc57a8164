#include "kernels/runtime/segments.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kernels/tensor/error.h"

namespace tensord {
namespace {

constexpr int kNone = PlanNode::kNone;

class Cutter {
 public:
  explicit Cutter(Plan& plan) : plan_(plan), producer_(plan.num_values, kNone) {
    for (int node = 0; node < std::ssize(plan.nodes); ++node) {
      for (const int value : plan.nodes[node].results) {
        if (value != kNone) producer_[value] = node;
      }
    }
  }

  absl::Status Run(const std::vector<int>& outputs) {
    TD_ASSIGN_OR_RETURN(std::vector<int> order, Order());
    DropDead(order, outputs);
    Assign(order);
    Connect(outputs);
    return absl::OkStatus();
  }

 private:
  int Producer(int value) const { return value == kNone ? kNone : producer_[value]; }
  static bool IsSetting(const PlanNode& node, size_t operand) {
    return node.schema->parameters()[operand].is_setting();
  }

  // Depth first, so that a value is made shortly before its use. The stack is explicit because a
  // chain may be as long as the graph.
  absl::StatusOr<std::vector<int>> Order() const {
    enum class Mark : uint8_t { kNew, kOpen, kDone };
    std::vector<Mark> marks(plan_.nodes.size(), Mark::kNew);
    std::vector<int> order;
    std::vector<std::pair<int, size_t>> stack;  // A node, and its next operand.
    for (int root = 0; root < std::ssize(marks); ++root) {
      if (marks[root] == Mark::kNew) stack.emplace_back(root, 0);
      while (!stack.empty()) {
        const int node = stack.back().first;
        const size_t operand = stack.back().second++;
        marks[node] = Mark::kOpen;
        if (operand == plan_.nodes[node].operands.size()) {
          marks[node] = Mark::kDone;
          order.push_back(node);
          stack.pop_back();
        } else if (const int from = Producer(plan_.nodes[node].operands[operand]); from != kNone) {
          if (marks[from] == Mark::kOpen) return Cycle(node, from);
          if (marks[from] == Mark::kNew) stack.emplace_back(from, 0);
        }
      }
    }
    return order;
  }

  absl::Status Cycle(int reader, int from) const {
    return Invalid("the graph has a cycle: ", plan_.nodes[reader].label, " reads ",
                   reader == from ? "its own output"
                                  : absl::StrCat("the output of ", plan_.nodes[from].label,
                                                 ", which depends on it"));
  }

  void DropDead(std::vector<int>& order, const std::vector<int>& outputs) const {
    std::vector<bool> live(plan_.nodes.size());
    const auto need = [&](const std::vector<int>& values) {
      for (const int value : values) {
        if (Producer(value) != kNone) live[Producer(value)] = true;
      }
    };
    need(outputs);
    if (plan_.open_node != kNone) live[plan_.open_node] = true;
    for (const int node : std::views::reverse(order)) {
      if (live[node]) need(plan_.nodes[node].operands);
    }
    std::erase_if(order, [&](int node) { return !live[node]; });
  }

  void Assign(const std::vector<int>& order) {
    segment_of_.assign(plan_.nodes.size(), 0);
    plan_.segments.resize(1);
    for (const int index : order) {
      const PlanNode& node = plan_.nodes[index];
      int& segment = segment_of_[index];
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const int from = Producer(node.operands[i]);
        if (from != kNone) segment = std::max(segment, segment_of_[from] + IsSetting(node, i));
      }
      if (segment == std::ssize(plan_.segments)) plan_.segments.emplace_back();
      plan_.segments[segment].nodes.push_back(index);
    }
  }

  void Connect(const std::vector<int>& outputs) {
    // For each value: the last segment that listed it as an input, and as a host input.
    std::vector<int> as_input(plan_.num_values, kNone);
    std::vector<int> as_host_input(plan_.num_values, kNone);
    std::vector<bool> exported(plan_.num_values);
    const auto read = [&](int segment, int value, bool on_host) {
      const int from = Producer(value);
      if (value == kNone || (from != kNone && segment_of_[from] == segment)) return;
      if (from != kNone && !exported[value]) {
        exported[value] = true;
        plan_.segments[segment_of_[from]].outputs.push_back(value);
      }
      if (std::exchange((on_host ? as_host_input : as_input)[value], segment) == segment) return;
      Segment& reader = plan_.segments[segment];
      (on_host ? reader.host_inputs : reader.inputs).push_back(value);
    };
    const int last = static_cast<int>(plan_.segments.size()) - 1;
    for (int segment = 0; segment <= last; ++segment) {
      for (const int index : plan_.segments[segment].nodes) {
        const PlanNode& node = plan_.nodes[index];
        for (size_t i = 0; i < node.operands.size(); ++i) {
          read(segment, node.operands[i], IsSetting(node, i));
        }
      }
    }
    for (const int value : outputs) read(last, value, /*on_host=*/false);
    plan_.segments.back().outputs = outputs;
  }

  Plan& plan_;
  std::vector<int> producer_;    // By value.
  std::vector<int> segment_of_;  // By node.
};

}  // namespace

absl::Status CutIntoSegments(Plan& plan, const std::vector<int>& outputs) {
  return Cutter(plan).Run(outputs);
}

}  // namespace tensord
