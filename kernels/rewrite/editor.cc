// The editor's bookkeeping: who reads what, and what goes when a node changes.
#include "kernels/rewrite/editor.h"

#include <algorithm>

#include "kernels/runtime/thread_work.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord {
namespace {

absl::StatusOr<Views> LowerGone(Builder& /*b*/, const Args& /*args*/) {
  return Invalid(
      "its result was merged into weights when the program was loaded; to keep it, list it among "
      "the program's outputs");
}

// Holds the place of a node, so that the others keep their numbers.
const Schema& Gone() {
  static const Schema& schema = (new Schema("merged", "", LowerGone))->Variadic();
  return schema;
}

// What a node reads, in its bodies too. A name that a body defines itself counts needlessly.
void ForEachRead(const GraphNode& node, absl::FunctionRef<void(std::string_view)> by_name,
                 absl::FunctionRef<void(int)> by_number) {
  for (const std::string_view name : node.inputs) {
    if (!name.empty()) by_name(name);
  }
  for (const auto& [parameter, input] : node.tensors) by_number(input);
  for (const Body& body : node.graphs) {
    for (const auto& [name, input] : body.constants) by_number(input);
    for (const std::string_view name : body.outputs) by_name(name);
    for (const GraphNode& inner : body.nodes) ForEachRead(inner, by_name, by_number);
  }
}

}  // namespace

Editor::Editor(const Editable& program, const Registry& registry, const PlanOptions& options)
    : program_(program),
      graph_(program.graph),
      registry_(registry),
      options_(options),
      input_readers_(graph_.inputs.size()),
      is_default_(graph_.inputs.size()) {
  constexpr size_t kMostGrowth = 32;
  constexpr int64_t kVisitsForEachNode = 64;
  visits_left_ = kVisitsForEachNode * std::ssize(graph_.nodes) + 4 * options.max_outputs;
  for (const int input : program.defaults) is_default_[input] = true;
  for (Tensor& constant : program.constants) {
    if (constant.buffer == nullptr) continue;
    if (!program.shared) owned_[&constant] = &constant;
    bytes_left_ = SaturatingAdd(bytes_left_, SaturatingMul(constant.bytes(), kMostGrowth));
  }
  // Two inputs may be one constant, which neither may then free.
  absl::flat_hash_map<const Tensor*, int> sharers;
  for (int i = 0; i < std::ssize(graph_.inputs); ++i) {
    const GraphInput& input = graph_.inputs[i];
    if (++sharers[input.constant] > 1) owned_.erase(input.constant);
    if (i < graph_.num_listed_inputs && !input.name.empty()) values_[input.name].input = i;
  }
  for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
    schemas_.push_back(Node(i).schema != nullptr ? Node(i).schema : &Find(Node(i).op));
    for (const std::string_view name : Node(i).outputs) {
      if (!name.empty()) values_[name].producer = i;
    }
    CountReads(Node(i));
  }
  if (graph_.outputs.empty()) {
    for (const std::string_view name : graph_.nodes.back().outputs) {
      if (!name.empty()) graph_.outputs.push_back(name);
    }
  }
  for (const std::string_view name : graph_.outputs) ++values_[name].readers;
  Reorder();
}

void Editor::Reorder() {
  order_.clear();
  // Without names for its outputs, a graph's last node must stay the last.
  if (graph_.outputs.empty() || !status_.ok()) return;
  std::vector<int> waiting(graph_.nodes.size());
  std::vector<std::vector<int>> followers(graph_.nodes.size());
  for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
    for (const std::string_view name : Node(i).inputs) {
      if (Producer(name) < 0) continue;
      followers[Producer(name)].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) order_.push_back(i);
  }
  for (size_t i = 0; i < order_.size(); ++i) {
    for (const int follower : followers[order_[i]]) {
      if (--waiting[follower] == 0) order_.push_back(follower);
    }
  }
}

const Schema& Editor::Find(std::string_view op) const { return *registry_.Find(op).value(); }

std::string_view Editor::Op(int node) const {
  return node >= 0 && Node(node).schema == nullptr ? schemas_[node]->name() : "";
}

int Editor::Producer(std::string_view value) const {
  const auto it = values_.find(value);
  return it != values_.end() ? it->second.producer : -1;
}

int Editor::Readers(std::string_view value) const {
  const auto it = values_.find(value);
  return it != values_.end() ? it->second.readers : 0;
}

const std::vector<std::string_view>& Editor::Results(int node) const { return Node(node).outputs; }

std::vector<Given> Editor::Arguments(int node) const {
  const Schema& schema = *schemas_[node];
  std::vector<Given> arguments;
  const Parameter* next = schema.parameters().data();
  for (const std::string_view name : Node(node).inputs) {
    if (!name.empty()) arguments.push_back({next->name, name});
    if (!next->is_list) ++next;
  }
  const auto spelt = [&](std::string_view name) {
    return schema.parameters()[schema.Find(name).value()].name;
  };
  for (const auto& [name, input] : Node(node).tensors) arguments.push_back({spelt(name), input});
  for (const auto& [name, literal] : Node(node).attrs) arguments.push_back({spelt(name), literal});
  return arguments;
}

std::optional<Given> Editor::ArgumentOf(int node, std::string_view parameter) const {
  for (Given& given : Arguments(node)) {
    if (given.parameter == parameter) return std::move(given);
  }
  return std::nullopt;
}

bool Editor::Has(int node, std::string_view parameter) const {
  return ArgumentOf(node, parameter).has_value();
}

std::string_view Editor::ValueOf(int node, std::string_view parameter) const {
  const std::optional<Given> given = ArgumentOf(node, parameter);
  const auto* name = given ? std::get_if<std::string_view>(&given->value) : nullptr;
  return name != nullptr ? *name : "";
}

std::string_view Editor::OriginOf(int node, std::string_view parameter) const {
  std::string_view value = ValueOf(node, parameter);
  for (int depth = 0; depth < kMostDepth; ++depth) {
    const int producer = Producer(value);
    if (Op(producer) != "identity") break;
    const std::vector<std::string_view>& inputs = Node(producer).inputs;
    if (inputs.size() != 1 || inputs[0].empty()) break;
    value = inputs[0];
  }
  return value;
}

bool Editor::Charge(const Tensor& tensor) const {
  if (status_.ok()) status_ = program_.memory.TryTake(tensor.bytes());
  if (status_.ok()) tensor.buffer->set_charge({&program_.memory, tensor.bytes()});
  return status_.ok();
}

std::optional<Tensor> Editor::NewTensor(DType dtype, Dims shape) {
  const absl::StatusOr<size_t> bytes = CheckedByteSize(dtype, shape);
  status_.Update(bytes.status());
  status_.Update(Checkpoint());
  if (status_.ok()) status_ = program_.memory.TryTake(*bytes);
  if (!status_.ok()) return std::nullopt;
  Reservation charge(&program_.memory, *bytes);
  absl::StatusOr<BufferPtr> buffer = AllocateHost(*bytes);
  status_.Update(buffer.status());
  if (!status_.ok()) return std::nullopt;
  (*buffer)->set_charge(std::move(charge));
  return Tensor{dtype, Shape(shape.begin(), shape.end()), *std::move(buffer)};
}

void Editor::CountReads(const GraphNode& node) {
  ForEachRead(
      node, [&](std::string_view name) { ++values_[name].readers; },
      [&](int input) { ++input_readers_[input]; });
}

void Editor::FreeInput(int input) {
  GraphInput& entry = graph_.inputs[input];
  const bool is_named = input < graph_.num_listed_inputs;
  if (is_default_[input] || input_readers_[input] != 0 || (is_named && Readers(entry.name) != 0)) {
    return;
  }
  const auto it = owned_.find(entry.constant);
  if (it == owned_.end()) return;
  added_inputs_.erase(it->second->buffer.get());
  program_.memory.Give(it->second->bytes());
  *it->second = {};
  owned_.erase(it);
  entry = {.name = entry.name, .absent = true};
}

void Editor::Release(GraphNode old) {
  std::vector<GraphNode> leaving;
  leaving.push_back(std::move(old));
  const auto by_name = [&](std::string_view name) {
    Value& value = values_[name];
    if (--value.readers != 0) return;
    if (value.input >= 0) FreeInput(value.input);
    if (value.producer < 0 || schemas_[value.producer] == &Gone()) return;
    GraphNode& node = graph_.nodes[value.producer];
    if (std::ranges::any_of(node.outputs, [&](auto result) { return Readers(result) != 0; }))
      return;
    GraphNode gone = {.outputs = node.outputs, .name = node.name, .schema = &Gone()};
    leaving.push_back(std::exchange(node, std::move(gone)));
    schemas_[value.producer] = &Gone();
  };
  while (!leaving.empty()) {
    const GraphNode node = std::move(leaving.back());
    leaving.pop_back();
    ForEachRead(node, by_name, [&](int input) {
      --input_readers_[input];
      FreeInput(input);
    });
  }
}

int Editor::InputFor(const Tensor& constant) {
  if (const auto it = added_inputs_.find(constant.buffer.get()); it != added_inputs_.end()) {
    const Tensor& known = *graph_.inputs[it->second].constant;
    if (known.shape == constant.shape && known.offset == constant.offset) return it->second;
  }
  // From now on the program pays for it, as for its other constants.
  constant.buffer->set_charge({});
  status_.Update(program_.memory.TryTake(constant.bytes()));
  Tensor& kept = program_.constants.emplace_back(constant);
  owned_[&kept] = &kept;
  graph_.inputs.push_back({.constant = &kept});
  input_readers_.push_back(0);
  is_default_.push_back(false);
  return added_inputs_[kept.buffer.get()] = static_cast<int>(graph_.inputs.size()) - 1;
}

void Editor::Connect(GraphNode& node, const Schema& schema, absl::Span<const Given> arguments) {
  node.op = schema.name();
  if (registry_.Find(schema.name()).value_or(nullptr) != &schema) node.schema = &schema;
  for (const auto& [parameter, value] : arguments) {
    if (const auto* name = std::get_if<std::string_view>(&value)) {
      const size_t position = schema.Find(parameter).value();
      if (position >= node.inputs.size()) node.inputs.resize(position + 1);
      (node.inputs[position].empty() ? node.inputs[position] : node.inputs.emplace_back()) = *name;
    } else if (const auto* literal = std::get_if<Literal>(&value)) {
      node.attrs.emplace_back(parameter, *literal);
    } else {
      const auto* constant = std::get_if<Tensor>(&value);
      node.tensors.emplace_back(parameter,
                                constant != nullptr ? InputFor(*constant) : std::get<int>(value));
    }
  }
  std::ranges::sort(node.attrs, {}, &std::pair<std::string_view, Literal>::first);
  std::ranges::sort(node.tensors);
  CountReads(node);
}

void Editor::Replace(int node, const Schema& schema, absl::Span<const Given> arguments) {
  if (!status_.ok()) return;
  GraphNode made = {.outputs = Node(node).outputs, .name = Node(node).name};
  Connect(made, schema, arguments);
  worked_out_.clear();
  schemas_[node] = &schema;
  Release(std::exchange(graph_.nodes[node], std::move(made)));
}

void Editor::Exchange(int first, int second) {
  if (!status_.ok()) return;
  std::swap(graph_.nodes[first], graph_.nodes[second]);
  std::swap(graph_.nodes[first].name, graph_.nodes[second].name);
  std::swap(schemas_[first], schemas_[second]);
  for (const int node : {first, second}) {
    for (const std::string_view name : Results(node)) {
      if (!name.empty()) values_[name].producer = node;
    }
  }
}

std::string_view Editor::Add(const Schema& schema, absl::Span<const Given> arguments) {
  const int node = static_cast<int>(graph_.nodes.size());
  std::string& name = program_.names.emplace_back(absl::StrCat("#", node));
  while (values_.contains(name)) name += '#';
  GraphNode made = {.outputs = {name}};
  Connect(made, schema, arguments);
  graph_.nodes.push_back(std::move(made));
  schemas_.push_back(&schema);
  values_[name].producer = node;
  return name;
}

}  // namespace tensord
