#include "formats/onnx/import.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "formats/onnx/adapt.h"
#include "formats/onnx/contrib/contrib.h"
#include "formats/onnx/file.h"
#include "formats/onnx/idioms.h"
#include "formats/onnx/outline.h"
#include "formats/onnx/values.h"
#include "kernels/runtime/thread_work.h"

namespace tensord::onnx {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<v1::Node>;
using Opsets = google::protobuf::RepeatedPtrField<v1::Opset>;

// Of function calls and bodies together.
constexpr int kMaxDepth = 64;

bool IsDefaultDomain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

int64_t DefaultOpset(const Opsets& opsets, int64_t otherwise) {
  const auto it = std::ranges::find_if(
      opsets, [](const v1::Opset& opset) { return IsDefaultDomain(opset.domain()); });
  return it == opsets.end() ? otherwise : it->version();
}

// The model's graph, a body, or one call of a function.
struct Frame {
  // An attribute, with the frame in which its graph's names and references are to be read.
  struct Bound {
    const v1::Attribute* attribute = nullptr;
    const Frame* frame = nullptr;
  };

  const Frame* enclosing = nullptr;  // Of a body.
  const Frame* call = nullptr;       // The function that it lies in, which may be itself.
  int64_t opset = 0;
  std::string_view prefix;  // Of its nodes' names.
  absl::flat_hash_map<std::string_view, std::string_view> names;
  absl::flat_hash_map<std::string_view, Bound> arguments;  // Of a call.
};

class Importer {
 public:
  Importer(const v1::Model& model, const Weights& weights, const Files* files,
           const Registry& registry, int64_t max_nodes, ProgramSource& source)
      : model_(model),
        registry_(registry),
        source_(source),
        draft_(source, max_nodes),
        values_(weights, files, draft_, source) {}

  absl::Status Run() {
    for (const v1::Function& function : model_.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
    const v1::Graph& graph = model_.graph();
    if (graph.outputs().empty()) return BadModel("the model has no outputs");
    root_.opset = DefaultOpset(model_.opsets(), 0);
    TD_RETURN_IF_ERROR(AddInitializers(graph, root_));
    for (const v1::Value& input : graph.inputs()) TD_RETURN_IF_ERROR(AddParameter(input));
    std::vector<GraphNode> nodes;
    TD_RETURN_IF_ERROR(AddNodes(graph.nodes(), root_, nodes));
    RecogniseSoftmax(draft_, nodes);
    for (const v1::Value& output : graph.outputs()) {
      TD_ASSIGN_OR_RETURN(source_.outputs.emplace_back(), values_.ReadSpec(output));
      TD_ASSIGN_OR_RETURN(source_.graph.outputs.emplace_back(), Resolve(root_, output.name()));
    }
    // A graph needs a node, though a model may only pass its inputs and constants on.
    if (nodes.empty()) nodes.push_back(Identity(source_.graph.outputs[0], draft_.FreshName()));
    source_.graph.nodes.assign(std::make_move_iterator(nodes.begin()),
                               std::make_move_iterator(nodes.end()));
    TD_RETURN_IF_ERROR(values_.CheckWeightsUsed());
    TD_RETURN_IF_ERROR(draft_.Verdict());
    return draft_.Settle(/*now=*/true);
  }

 private:
  static GraphNode Identity(std::string_view from, std::string_view to) {
    return {.op = "identity", .inputs = {from}, .outputs = {to}};
  }

  absl::StatusOr<std::string_view> Define(Frame& frame, std::string_view name) {
    if (name.empty()) return BadModel("a value has no name");
    const std::string_view own = &frame == &root_ ? draft_.Keep(name) : draft_.FreshName(name);
    if (!frame.names.emplace(name, own).second) {
      return BadModel("two values are called ", Quote(name));
    }
    return own;
  }

  static absl::StatusOr<std::string_view> Resolve(const Frame& innermost, std::string_view name) {
    for (const Frame* frame = &innermost; frame != nullptr; frame = frame->enclosing) {
      if (const auto it = frame->names.find(name); it != frame->names.end()) return it->second;
    }
    return BadModel("no input, initializer or node's output is called ", Quote(name));
  }

  absl::Status AddInitializers(const v1::Graph& graph, Frame& frame) {
    for (const v1::Tensor& tensor : graph.initializers()) {
      // A body's inputs are defined by now, and always given.
      if (&frame != &root_ && frame.names.contains(tensor.name())) continue;
      TD_ASSIGN_OR_RETURN(const std::string_view name, Define(frame, tensor.name()));
      const absl::StatusOr<int> input = values_.AddTensor(name, tensor);
      if (!input.ok()) return Within("initializer " + Quote(tensor.name()), input.status());
      if (&frame == &root_) defaults_[name] = *input;
      TD_RETURN_IF_ERROR(draft_.Settle());
    }
    for (const v1::SparseTensor& sparse : graph.sparse_initializers()) {
      draft_.Lacks(Lack::kType, "sparse tensors");
      TD_ASSIGN_OR_RETURN(const std::string_view name, Define(frame, sparse.values().name()));
      if (&frame == &root_) defaults_[name] = draft_.AddInput(name, nullptr);
    }
    return absl::OkStatus();
  }

  absl::Status AddParameter(const v1::Value& value) {
    ProgramSource::Parameter& parameter = source_.parameters.emplace_back();
    TD_ASSIGN_OR_RETURN(parameter.spec, values_.ReadSpec(value));
    if (const auto initializer = defaults_.extract(value.name())) {
      parameter.input = initializer.mapped();
      parameter.has_default = true;
      draft_.MarkDefault(value.name());
    } else {
      TD_ASSIGN_OR_RETURN(const std::string_view name, Define(root_, value.name()));
      parameter.input = draft_.AddInput(name, nullptr);
    }
    return draft_.Settle();
  }

  absl::Status AddNodes(const Nodes& messages, Frame& frame, std::vector<GraphNode>& nodes) {
    if (++depth_ > kMaxDepth) {
      return BadModel("functions and bodies are nested more than ", kMaxDepth,
                      " deep, or a function calls itself");
    }
    for (const v1::Node& message : messages) {
      for (const std::string& name : message.outputs()) {
        if (!name.empty()) TD_RETURN_IF_ERROR(Define(frame, name).status());
      }
    }
    for (const v1::Node& message : messages) {
      TD_RETURN_IF_ERROR(Checkpoint());
      absl::Status status = AddNode(message, frame, nodes);
      if (status.ok()) status = draft_.Settle();
      if (status.ok()) continue;
      // The innermost node says enough, and a status has no room for them all.
      if (std::exchange(located_, true) || !absl::IsInvalidArgument(status)) return status;
      const std::string_view name = message.name().empty() && !message.outputs().empty()
                                        ? message.outputs(0)
                                        : message.name();
      return Within(absl::StrCat(Shown(message.op()), " ", Quote(name)), status);
    }
    --depth_;
    return absl::OkStatus();
  }

  // Null for a reference to an attribute that the call left out.
  static Frame::Bound Bind(const v1::Attribute& attribute, const Frame& frame) {
    if (attribute.reference().empty()) return {&attribute, &frame};
    if (frame.call == nullptr) return {};
    const auto it = frame.call->arguments.find(attribute.reference());
    return it == frame.call->arguments.end() ? Frame::Bound() : it->second;
  }

  absl::Status AddNode(const v1::Node& message, const Frame& frame, std::vector<GraphNode>& nodes) {
    draft_.Count(2 * sizeof(GraphNode) + sizeof(Literal) * message.attributes_size() +
                 2 * sizeof(std::string_view) * (message.inputs_size() + message.outputs_size()));
    GraphNode node{.op = draft_.Keep(message.op())};
    for (const std::string& name : message.inputs()) {
      TD_ASSIGN_OR_RETURN(node.inputs.emplace_back(),
                          name.empty() ? std::string_view() : Resolve(frame, name));
    }
    for (const std::string& name : message.outputs()) {
      node.outputs.push_back(name.empty() ? "" : frame.names.at(name));
    }
    if (std::ranges::all_of(node.outputs, &std::string_view::empty)) return absl::OkStatus();
    node.name = draft_.Keep(
        absl::StrCat(frame.prefix, message.name().empty() ? message.outputs(0) : message.name()));

    const auto function = functions_.find({message.domain(), message.op(), message.overload()});
    if (function != functions_.end()) return Expand(*function->second, message, node, frame, nodes);
    const bool standard = IsDefaultDomain(message.domain());
    if (standard && message.op() == "Constant") {
      const Frame::Bound value =
          message.attributes_size() == 1 ? Bind(message.attributes(0), frame) : Frame::Bound();
      if (value.attribute == nullptr || node.outputs.size() != 1) {
        return BadModel("it must have one value and one output");
      }
      return values_.AddConstant(node.outputs[0], *value.attribute);
    }
    draft_.CountNode();
    for (const v1::Attribute& attribute : message.attributes()) {
      const Frame::Bound value = Bind(attribute, frame);
      if (value.attribute == nullptr) continue;
      TD_RETURN_IF_ERROR(AddAttribute(draft_.Keep(attribute.name()), value, node));
      TD_RETURN_IF_ERROR(draft_.Settle());
    }
    const size_t first = nodes.size();
    if (IsContrib(message.domain(), message.op())) {
      TD_RETURN_IF_ERROR(ExpandContrib(std::move(node), draft_, nodes));
      for (size_t i = first; i < nodes.size(); ++i) Conform(nodes[i]);
      return absl::OkStatus();
    }
    if (!standard) {
      draft_.Lacks(Lack::kOperator, Shown(message.domain()) + "." + Shown(message.op()));
      return absl::OkStatus();
    }
    if (frame.opset == 0) return BadModel("the model names no opset for the default domain");
    while (!node.inputs.empty() && node.inputs.back().empty()) node.inputs.pop_back();
    // The number of outputs means something only to Split, and to the operators with bodies.
    while (node.outputs.back().empty() && node.op != "Split" && node.graphs.empty()) {
      node.outputs.pop_back();
    }
    TD_RETURN_IF_ERROR(Adapt(std::move(node), frame.opset, draft_, nodes));
    for (size_t i = first; i < nodes.size(); ++i) Conform(nodes[i]);
    return absl::OkStatus();
  }

  absl::Status AddAttribute(std::string_view name, const Frame::Bound& value, GraphNode& node) {
    const v1::Attribute& attribute = *value.attribute;
    if (attribute.kind() == v1::Attribute::KIND_GRAPH) {
      return AddBody(attribute.graph(), *value.frame,
                     node.graphs.emplace_back(Body{.parameter = name}));
    }
    if (attribute.kind() == v1::Attribute::KIND_TENSOR) {
      TD_ASSIGN_OR_RETURN(const int input,
                          values_.AddTensor(draft_.FreshName(name), attribute.tensor()));
      node.tensors.emplace_back(name, input);
    } else if (attribute.kind() == v1::Attribute::KIND_UNSPECIFIED) {
      return BadModel("its attribute ", Quote(name), " has no type");
    } else {
      TD_ASSIGN_OR_RETURN(Literal literal, values_.ReadLiteral(attribute));
      node.attrs.emplace_back(name, std::move(literal));
    }
    return absl::OkStatus();
  }

  absl::Status AddBody(const v1::Graph& graph, const Frame& enclosing, Body& body) {
    if (++body_depth_ > kMaxBodyDepth) {
      return Invalid("bodies are nested more than ", kMaxBodyDepth, " deep");
    }
    Frame frame{.enclosing = &enclosing,
                .call = enclosing.call,
                .opset = enclosing.opset,
                .prefix = enclosing.prefix};
    for (const v1::Value& input : graph.inputs()) {
      TD_RETURN_IF_ERROR(values_.ReadSpec(input).status());
      TD_ASSIGN_OR_RETURN(body.inputs.emplace_back(), Define(frame, input.name()));
    }
    TD_RETURN_IF_ERROR(AddInitializers(graph, frame));
    TD_RETURN_IF_ERROR(AddNodes(graph.nodes(), frame, body.nodes));
    RecogniseSoftmax(draft_, body.nodes);
    for (const v1::Value& output : graph.outputs()) {
      TD_RETURN_IF_ERROR(values_.ReadSpec(output).status());
      TD_ASSIGN_OR_RETURN(body.outputs.emplace_back(), Resolve(frame, output.name()));
    }
    --body_depth_;
    return absl::OkStatus();
  }

  absl::Status Expand(const v1::Function& function, const v1::Node& message, const GraphNode& call,
                      const Frame& caller, std::vector<GraphNode>& nodes) {
    if (std::ssize(call.inputs) > function.inputs_size() ||
        std::ssize(call.outputs) > function.outputs_size()) {
      return BadModel("it has more inputs or outputs than its function");
    }
    draft_.Count(sizeof(Frame::Bound) *
                 (function.inputs_size() + function.defaults_size() + function.opsets_size()));
    Frame frame{.opset = DefaultOpset(function.opsets(), caller.opset),
                .prefix = draft_.Keep(absl::StrCat(call.name, "/"))};
    frame.call = &frame;
    for (int i = 0; i < function.inputs_size(); ++i) {
      frame.names[function.inputs(i)] = i < std::ssize(call.inputs) ? call.inputs[i] : "";
    }
    for (const v1::Attribute& attribute : function.defaults()) {
      frame.arguments[attribute.name()] = {&attribute, &frame};
    }
    for (const v1::Attribute& attribute : message.attributes()) {
      const Frame::Bound value = Bind(attribute, caller);
      if (value.attribute != nullptr) frame.arguments[attribute.name()] = value;
    }
    TD_RETURN_IF_ERROR(AddNodes(function.nodes(), frame, nodes));
    for (int i = 0; i < std::ssize(call.outputs); ++i) {
      if (call.outputs[i].empty()) continue;
      TD_ASSIGN_OR_RETURN(const std::string_view result, Resolve(frame, function.outputs(i)));
      nodes.push_back(Identity(result, call.outputs[i]));
      draft_.Count(2 * sizeof(GraphNode));
    }
    return absl::OkStatus();
  }

  // Puts the node in the order that Compile wants, and lists what the registry lacks for it.
  void Conform(GraphNode& node) {
    std::ranges::sort(node.attrs, {}, [](const auto& attr) { return attr.first; });
    std::ranges::sort(node.tensors);
    std::ranges::sort(node.graphs, {}, &Body::parameter);
    if (node.schema != nullptr) return;
    auto [known, is_new] = schemas_.try_emplace(node.op, nullptr);
    if (is_new) known->second = registry_.Find(node.op).value_or(nullptr);
    const Schema* schema = known->second;
    if (schema == nullptr) {
      draft_.Lacks(Lack::kOperator, Shown(node.op));
      return;
    }
    for (auto attr = node.attrs.begin(); attr != node.attrs.end();) {
      const absl::StatusOr<int> index = schema->Find(attr->first);
      if (!index.ok()) draft_.Lacks(Lack::kFeature, Shown(node.op) + "'s " + Shown(attr->first));
      const bool is_dtype = index.ok() && schema->parameters()[*index].kind == Kind::kDType &&
                            attr->second.shape.empty();
      const auto* number = is_dtype ? std::get_if<double>(attr->second.items.data()) : nullptr;
      if (number != nullptr && *number == 0) {
        attr = node.attrs.erase(attr);  // ONNX's "undefined" asks for the default.
        continue;
      }
      if (number != nullptr && std::abs(*number) < 0x1p53) {
        draft_.NeedDType(static_cast<int64_t>(*number));
      }
      ++attr;
    }
  }

  const v1::Model& model_;
  const Registry& registry_;
  ProgramSource& source_;
  Draft draft_;
  ValueReader values_;

  Frame root_;
  // By domain, name and overload.
  absl::flat_hash_map<std::tuple<std::string_view, std::string_view, std::string_view>,
                      const v1::Function*>
      functions_;
  absl::flat_hash_map<std::string_view, const Schema*> schemas_;
  absl::flat_hash_map<std::string_view, int> defaults_;  // The model's initializers.
  int depth_ = 0;
  int body_depth_ = 0;
  bool located_ = false;
};

absl::Status ParseAndImport(const absl::Cord& file, const Weights& weights, const Files* files,
                            const Registry& registry, int64_t max_nodes, ProgramSource& source) {
  const size_t before = source.memory.bytes();
  v1::Model model;
  TD_RETURN_IF_ERROR(ParseModel(file, max_nodes, source.memory, model));
  const size_t parsed = source.memory.bytes() - before;
  TD_RETURN_IF_ERROR(Importer(model, weights, files, registry, max_nodes, source).Run());
  source.memory.Take(parsed);
  return absl::OkStatus();
}

}  // namespace

absl::Status Import(const absl::Cord& file, const Weights& weights, const Registry& registry,
                    int64_t max_nodes, ProgramSource& source) {
  return ParseAndImport(file, weights, nullptr, registry, max_nodes, source);
}

absl::Status Import(const Files& files, const Registry& registry, int64_t max_nodes,
                    ProgramSource& source) {
  if (files.model.size() > kMaxFileBytes) {
    return BadModel("an ONNX file holds less than 2 GiB; save its initializers as external data");
  }
  const size_t before = source.memory.bytes();
  TD_ASSIGN_OR_RETURN(const absl::Cord outline, ReadOutline(files.model, source.memory));
  const size_t read = source.memory.bytes() - before;
  TD_RETURN_IF_ERROR(ParseAndImport(outline, {}, &files, registry, max_nodes, source));
  source.memory.Take(read);
  return absl::OkStatus();
}

}  // namespace tensord::onnx
