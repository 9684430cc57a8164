#include "kernels/runtime/plan_cache.h"

#include <cstring>

#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// Bytes that stand for one sequence of fields and no other: every list begins with its length.
class Key {
 public:
  Key() = default;
  Key(const Key&) = delete;
  Key& operator=(const Key&) = delete;

  template <typename T>
  void Add(T number) {
    static_assert(std::is_arithmetic_v<T> || std::is_enum_v<T>);
    Append(&number, sizeof(number));
  }
  void Add(std::string_view text) {
    Add(text.size());
    Append(text.data(), text.size());
  }
  template <typename List>
  void AddList(const List& list) {
    Add(list.size());
    for (const auto& item : list) Add(item);
  }

  std::string_view text() const { return {data_, size_}; }

 private:
  void Append(const void* bytes, size_t count) {
    if (count > capacity_ - size_) Grow(count);
    if (count != 0) std::memcpy(data_ + size_, bytes, count);
    size_ += count;
  }

  void Grow(size_t count) {
    capacity_ = 2 * (size_ + count);
    std::string larger(text());
    larger.resize(capacity_);
    spilled_ = std::move(larger);
    data_ = spilled_.data();
  }

  std::array<char, 512> local_;
  std::string spilled_;
  char* data_ = local_.data();
  size_t capacity_ = local_.size();
  size_t size_ = 0;
};

void AddNode(Key& key, const GraphNode& node) {
  key.Add(node.op);
  key.AddList(node.inputs);
  key.AddList(node.outputs);
  key.Add(node.attrs.size());
  for (const auto& [name, literal] : node.attrs) {
    key.Add(name);
    key.AddList(literal.shape);
    for (const Scalar& item : literal.items) {
      key.Add(static_cast<uint8_t>(item.index()));
      std::visit([&](auto value) { key.Add(value); }, item);
    }
  }
  key.Add(node.tensors.size());
  for (const auto& [name, input] : node.tensors) {
    key.Add(name);
    key.Add(input);
  }
  key.Add(node.name);
  key.Add(node.graphs.size());
  for (const Body& body : node.graphs) {
    key.Add(body.parameter);
    key.AddList(body.inputs);
    key.AddList(body.outputs);
    key.Add(body.constants.size());
    for (const auto& [name, input] : body.constants) {
      key.Add(name);
      key.Add(input);
    }
    key.Add(body.nodes.size());
    for (const GraphNode& inner : body.nodes) AddNode(key, inner);
  }
}

// Estimates of the memory held. A plan's names are no larger than its key.

size_t Cost(const Plan& plan, size_t key_size) {
  size_t cost = sizeof(Plan) + key_size + plan.segments.size() * sizeof(Segment) +
                plan.constants.size() * 2 * sizeof(Tensor) + plan.folded_bytes;
  for (const PlanNode& node : plan.nodes) {
    cost += sizeof(PlanNode) + node.settings.size() * (sizeof(Argument) + sizeof(int)) +
            node.results.size() * sizeof(int);
    for (const PlanBody& body : node.bodies) cost += Cost(*body.plan, 0);
  }
  return cost;
}

size_t Cost(const Binding& binding) {
  constexpr size_t kPreparedBytes = 512;  // For a primitive, and what back ends keep with it.
  size_t cost =
      sizeof(Binding) + binding.slots.size() * sizeof(Slot) + binding.outputs.size() * sizeof(View);
  for (const Step& step : binding.steps) {
    cost += sizeof(Step) + (step.inputs.size() + step.outputs.size()) * sizeof(View) +
            step.labels.size() * sizeof(OperandLabel) + step.origin.size() + kPreparedBytes;
    for (const std::string& origin : step.fused) cost += sizeof(std::string) + origin.size();
  }
  for (const Constant& constant : binding.constants) {
    cost += 2 * sizeof(Constant) + constant.tensor.bytes();
  }
  return cost;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> PlanCache::Compile(const Graph& graph) {
  Key key;
  key.Add(graph.single_op);
  key.Add(graph.num_listed_inputs);
  key.Add(graph.inputs.size());
  for (const GraphInput& input : graph.inputs) {
    key.Add(input.name);
    key.Add(input.absent);
  }
  key.AddList(graph.outputs);
  key.AddList(graph.kept);
  for (const GraphNode& node : graph.nodes) AddNode(key, node);
  if (auto cached = plans_.Find(key.text())) return cached;

  TD_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan,
                      tensord::Compile(graph, registry_, options_));
  plans_.Insert(key.text(), plan, Cost(*plan, key.text().size()));
  return plan;
}

absl::StatusOr<std::shared_ptr<const Binding>> PlanCache::Bind(const Plan& plan, size_t segment,
                                                               absl::Span<const Tensor> values) {
  Key key;
  key.Add(plan.id);
  key.Add(segment);
  for (const int value : plan.segments[segment].inputs) {
    if (plan.constant(value) != nullptr) continue;
    key.Add(values[value].dtype);
    key.AddList(values[value].shape);
  }
  for (const int value : plan.segments[segment].host_inputs) {
    const Tensor& tensor = values[value];
    key.Add(tensor.dtype);
    key.AddList(tensor.shape);
    key.Add(std::string_view(reinterpret_cast<const char*>(tensor.data()), tensor.bytes()));
  }
  if (auto cached = bindings_.Find(key.text())) return cached;

  TD_ASSIGN_OR_RETURN(Binding bound, tensord::Bind(plan, segment, values));
  auto binding = std::make_shared<const Binding>(std::move(bound));
  bindings_.Insert(key.text(), binding, Cost(*binding));
  return binding;
}

}  // namespace tensord
