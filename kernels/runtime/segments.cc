#include "kernels/runtime/segments.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kernels/runtime/constants.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

constexpr int kNone = PlanNode::kNone;

// By value. A constant has none, even if it was folded from a node.
std::vector<int> Producers(const Plan& plan) {
  std::vector<int> producers(plan.num_values, kNone);
  for (int node = 0; node < std::ssize(plan.nodes); ++node) {
    for (const int value : plan.nodes[node].results) {
      if (value != kNone && plan.constant(value) == nullptr) producers[value] = node;
    }
  }
  return producers;
}

absl::Status Cycle(const Plan& plan, int reader, int from) {
  return Invalid("the graph has a cycle: ", plan.nodes[reader].label, " reads ",
                 reader == from ? "its own output"
                                : absl::StrCat("the output of ", plan.nodes[from].label,
                                               ", which depends on it"));
}

// Depth first, so that a value is made shortly before its use. The stack is explicit because a
// chain may be as long as the graph.
absl::StatusOr<std::vector<int>> Order(const Plan& plan, const std::vector<int>& producers) {
  enum class Mark : uint8_t { kNew, kOpen, kDone };
  std::vector<Mark> marks(plan.nodes.size(), Mark::kNew);
  std::vector<int> order;
  std::vector<std::pair<int, int>>
      stack;  // A node and its reader, or kNone and a node that is done.
  for (int root = 0; root < std::ssize(marks); ++root) {
    stack.emplace_back(root, kNone);
    while (!stack.empty()) {
      const auto [node, reader] = stack.back();
      stack.pop_back();
      if (node < 0) {
        marks[reader] = Mark::kDone;
        order.push_back(reader);
      } else if (marks[node] == Mark::kOpen) {
        return Cycle(plan, reader, node);
      } else if (marks[node] == Mark::kNew) {
        marks[node] = Mark::kOpen;
        stack.emplace_back(kNone, node);
        const auto first = std::ssize(stack);
        plan.nodes[node].ForEachRead([&](int value, Use /*use*/) {
          if (producers[value] != kNone) stack.emplace_back(producers[value], node);
        });
        std::reverse(stack.begin() + first, stack.end());
      }
    }
  }
  return order;
}

// A value is "static" if it follows from constants, settings and shapes alone. Binding can work it
// out, so reading it as a setting costs no new segment.
class Cutter {
 public:
  Cutter(Plan& plan, const std::vector<int>& order)
      : plan_(plan),
        order_(order),
        producers_(Producers(plan)),
        is_static_(plan.num_values),
        decides_(plan.num_values),
        segment_of_(plan.nodes.size()),
        values_(plan.num_values) {}

  void Run(const std::vector<int>& outputs) {
    FindStaticValues();
    Assign();
    Connect(outputs);
  }

 private:
  // The last segments that listed a value.
  struct Listed {
    int as_input = kNone;
    int as_host_input = kNone;
    int output = kNone;  // Its place among its own segment's.
  };

  void FindStaticValues() {
    for (int value = 0; value < plan_.num_values; ++value) {
      is_static_[value] = plan_.constant(value) != nullptr;
    }
    for (const int index : order_) {
      const PlanNode& node = plan_.nodes[index];
      bool is_static = node.bodies.empty();
      node.ForEachRead([&](int value, Use use) {
        is_static = is_static && (use != Use::kTensor || is_static_[value]);
      });
      for (const int value : node.results) {
        if (value != kNone) is_static_[value] = is_static;
      }
    }
    for (const int index : std::views::reverse(order_)) {
      PlanNode& node = plan_.nodes[index];
      node.decides = std::ranges::any_of(
          node.results, [&](int value) { return value != kNone && decides_[value]; });
      node.ForEachRead([&](int value, Use use) {
        if (use == Use::kHost || (use == Use::kTensor && node.decides)) {
          decides_[value] = is_static_[value];
        }
      });
    }
  }

  // A stage is one segment of operators, then one segment for each of its control-flow nodes.
  void Assign() {
    std::vector<int> stage_of(plan_.nodes.size());
    std::vector<std::vector<int>> operators(1);
    std::vector<std::vector<int>> controls(1);
    for (const int index : order_) {
      const PlanNode& node = plan_.nodes[index];
      int& stage = stage_of[index];
      node.ForEachRead([&](int value, Use use) {
        const int from = producers_[value];
        if (from == kNone) return;
        const bool waits = node.bodies.empty() && (!plan_.nodes[from].bodies.empty() ||
                                                   (use == Use::kHost && !is_static_[value]));
        stage = std::max(stage, stage_of[from] + (waits ? 1 : 0));
      });
      operators.resize(std::max<size_t>(operators.size(), stage + 1));
      controls.resize(operators.size());
      (node.bodies.empty() ? operators : controls)[stage].push_back(index);
    }
    for (size_t stage = 0; stage < operators.size(); ++stage) {
      AddSegment({.nodes = std::move(operators[stage])});
      for (const int index : controls[stage]) AddSegment({.nodes = {index}, .is_control = true});
    }
    if (plan_.segments.back().is_control) AddSegment({});
  }

  void AddSegment(Segment segment) {
    for (const int index : segment.nodes) segment_of_[index] = std::ssize(plan_.segments);
    plan_.segments.push_back(std::move(segment));
  }

  void Read(int segment, int value, bool on_host) {
    Segment& reader = plan_.segments[segment];
    if (const Tensor* constant = plan_.constant(value)) {
      if (on_host || (constant->bytes() <= kSmallConstantBytes && !reader.is_control)) return;
    }
    Listed& listed = values_[value];
    if (const int from = producers_[value]; from != kNone) {
      if (segment_of_[from] == segment) return;
      Segment& writer = plan_.segments[segment_of_[from]];
      if (listed.output == kNone) {
        listed.output = static_cast<int>(writer.outputs.size());
        writer.outputs.push_back(value);
        writer.to_host.push_back(false);
      }
      if (on_host) writer.to_host[listed.output] = true;
    }
    if (std::exchange(on_host ? listed.as_host_input : listed.as_input, segment) == segment) return;
    (on_host ? reader.host_inputs : reader.inputs).push_back(value);
  }

  void Connect(const std::vector<int>& outputs) {
    const int last = static_cast<int>(plan_.segments.size()) - 1;
    for (int segment = 0; segment <= last; ++segment) {
      for (const int index : plan_.segments[segment].nodes) {
        const PlanNode& node = plan_.nodes[index];
        node.ForEachRead([&](int value, Use use) {
          Read(segment, value, use == Use::kHost || (use == Use::kTensor && node.decides));
        });
      }
    }
    for (const int value : outputs) Read(last, value, /*on_host=*/false);
    plan_.segments.back().outputs = outputs;
    for (int value = 0; value < plan_.num_values; ++value) {
      const Listed& listed = values_[value];
      if (listed.output == kNone) continue;
      plan_.segments[std::max(listed.as_input, listed.as_host_input)].expiring.push_back(value);
    }
  }

  Plan& plan_;
  const std::vector<int>& order_;
  const std::vector<int> producers_;
  std::vector<bool> is_static_;
  std::vector<bool> decides_;    // Static, and a setting depends on its elements.
  std::vector<int> segment_of_;  // By node.
  std::vector<Listed> values_;
};

}  // namespace

absl::StatusOr<std::vector<int>> OrderLiveNodes(const Plan& plan, const std::vector<int>& outputs) {
  const std::vector<int> producers = Producers(plan);
  TD_ASSIGN_OR_RETURN(std::vector<int> order, Order(plan, producers));
  std::vector<bool> live(plan.nodes.size());
  const auto need = [&](int value, Use /*use*/) {
    if (producers[value] != kNone) live[producers[value]] = true;
  };
  for (const int value : outputs) need(value, Use::kTensor);
  if (plan.open_node != kNone) live[plan.open_node] = true;
  for (const int node : std::views::reverse(order)) {
    if (live[node]) plan.nodes[node].ForEachRead(need);
  }
  std::erase_if(order, [&](int node) { return !live[node]; });
  return order;
}

void CutIntoSegments(Plan& plan, const std::vector<int>& order, const std::vector<int>& outputs) {
  Cutter(plan, order).Run(outputs);
}

}  // namespace tensord
