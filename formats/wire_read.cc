#include "formats/wire_read.h"

#include <algorithm>
#include <utility>

#include "formats/program_source.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

using google::protobuf::Value;
using Source = TensorHeader::Source;

// The shape that the first item at each level gives; ForEachScalar holds the others to it.
absl::StatusOr<Shape> Nesting(const Value& root, std::string_view name) {
  Shape shape;
  for (const Value* value = &root; value->has_list_value();
       value = &value->list_value().values(0)) {
    if (shape.size() == kMaxRank) return Invalid(name, " is nested more than ", kMaxRank, " deep");
    shape.push_back(value->list_value().values_size());
    if (shape.back() == 0) break;
  }
  return shape;
}

// Calls `visit` with each scalar in order. The message of its error reads on from the item's name.
template <typename Visit>
class ScalarWalk {
 public:
  ScalarWalk(Dims shape, std::string_view name, Visit visit)
      : shape_(shape), name_(name), visit_(visit) {}

  absl::Status Walk(const Value& value, size_t depth) {
    if (depth == shape_.size()) {
      absl::Status status = Leaf(value);
      return status.ok() ? status : Fail(depth, status.message());
    }
    if (!value.has_list_value()) return Ragged(depth, "is not a list");
    const auto& items = value.list_value().values();
    if (items.size() != shape_[depth]) {
      return Ragged(depth, absl::StrCat("has length ", items.size()));
    }
    for (int i = 0; i < items.size(); ++i) {
      position_[depth] = i;
      TD_RETURN_IF_ERROR(Walk(items[i], depth + 1));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Leaf(const Value& value) {
    switch (value.kind_case()) {
      case Value::kNumberValue: return visit_(Scalar(value.number_value()));
      case Value::kBoolValue: return visit_(Scalar(value.bool_value()));
      case Value::kStringValue: return visit_(Scalar(std::string_view(value.string_value())));
      case Value::kListValue:
        return Invalid("is a list, but the first at its level is not: the lists are ragged");
      case Value::kStructValue: return Invalid("is an object, but a number or a list is needed");
      default: return Invalid("is null, but a number is needed (\"NaN\" stands for not a number)");
    }
  }

  absl::Status Fail(size_t depth, std::string_view what) const {
    return Invalid(name_, depth == 0 ? "" : FormatDims({position_.data(), depth}), " ", what);
  }

  absl::Status Ragged(size_t depth, std::string_view what) const {
    return Fail(depth, absl::StrCat(what, ", but the first list at its level has length ",
                                    shape_[depth], ": the lists are ragged"));
  }

  Dims shape_;
  std::string_view name_;
  Visit visit_;
  std::array<int64_t, kMaxRank> position_;
};

template <typename Visit>
absl::Status ForEachScalar(const Value& root, Dims shape, std::string_view name, Visit visit) {
  return ScalarWalk<Visit>(shape, name, visit).Walk(root, 0);
}

absl::Status ReadValuesHeader(const Value& values, TensorHeader& header) {
  TD_ASSIGN_OR_RETURN(Shape nesting, Nesting(values, "values"));
  bool all_bool = true;
  TD_RETURN_IF_ERROR(ForEachScalar(values, nesting, "values", [&](const Scalar& scalar) {
    all_bool = all_bool && std::holds_alternative<bool>(scalar);
    return absl::OkStatus();
  }));
  const int64_t count = NumElements(nesting);
  header.all_bool = all_bool && count > 0;
  if (header.shape.empty()) {
    header.shape = std::move(nesting);
  } else if (nesting.size() > 1 && nesting != header.shape &&
             (count != 0 || NumElements(header.shape) != 0)) {
    return Invalid("values is nested as ", FormatDims(nesting), ", but shape is ",
                   FormatDims(header.shape), "; give it flat, or nested as the shape says");
  } else if (count != NumElements(header.shape)) {
    return Invalid("values has ", count, " elements, but shape ", FormatDims(header.shape),
                   " needs ", NumElements(header.shape));
  }
  return absl::OkStatus();
}

absl::Status ReadBytesHeader(const v1::Tensor& message, size_t bytes, TensorHeader& header) {
  if (!header.dtype) {
    const char* with_bytes = message.has_shared() ? "shared" : "data";
    return Invalid("dtype is needed with ", message.chunked() ? "chunked" : with_bytes,
                   "; only values can do without");
  }
  if (message.has_shared()) {
    if (const uint64_t given = message.shared().size_bytes(); given != 0 && given != bytes) {
      return Invalid("shared.size_bytes is ", given, ", but ", *header.dtype,
                     FormatDims(header.shape), " needs ", bytes);
    }
  } else if (message.chunked()) {
    if (bytes != 0) header.source = Source::kChunked;
  } else if (message.data().size() != bytes) {
    return Invalid("data has ", message.data().size(), " bytes, but ", *header.dtype,
                   FormatDims(header.shape), " needs ", bytes,
                   header.shape.empty() ? "; with no shape it is a scalar" : "");
  }
  return absl::OkStatus();
}

template <typename Attrs>
absl::Status ReadAttrs(const Attrs& attrs, GraphNode& node) {
  for (const auto& [name, value] : attrs) {
    auto& attr = node.attrs.emplace_back();
    attr.first = name;
    Literal& literal = attr.second;
    const auto read = [&](std::string_view shown) -> absl::Status {
      TD_ASSIGN_OR_RETURN(literal.shape, Nesting(value, shown));
      return ForEachScalar(value, literal.shape, shown, [&](const Scalar& scalar) {
        literal.items.push_back(scalar);
        return absl::OkStatus();
      });
    };
    // The name is spelt out only for the message of an error.
    if (!read("").ok()) return read(absl::StrCat("attrs[", Quote(name), "]"));
  }
  if (node.attrs.size() > 1) {
    std::ranges::sort(node.attrs, [](const auto& a, const auto& b) { return a.first < b.first; });
  }
  return absl::OkStatus();
}

absl::Status ReadNode(v1::Node& message, GraphNode& node, InputMessages& inputs, int depth);

template <typename Nodes>
absl::Status ReadEachNode(google::protobuf::RepeatedPtrField<v1::Node>& messages, Nodes& nodes,
                          InputMessages& inputs, int depth) {
  for (int i = 0; i < messages.size(); ++i) {
    const absl::Status status = ReadNode(messages[i], nodes.emplace_back(), inputs, depth);
    if (!status.ok()) return Within(absl::StrCat("nodes[", i, "]"), status);
  }
  return absl::OkStatus();
}

absl::Status ReadBody(v1::Graph& message, Body& body, InputMessages& inputs, int depth) {
  if (depth > kMaxBodyDepth) return Invalid("bodies are nested more than ", kMaxBodyDepth, " deep");
  for (const v1::TensorInfo& input : message.inputs()) body.inputs.emplace_back(input.name());
  for (v1::Tensor& constant : *message.mutable_constants()) {
    const size_t number = body.constants.size();
    if (constant.name().empty()) return Invalid("constants[", number, "] has no name");
    if (constant.chunked()) {
      return Invalid("constants[", number, "] is chunked, but only inputs can be");
    }
    body.constants.emplace_back(constant.name(), static_cast<int>(inputs.size()));
    inputs.push_back(&constant);
  }
  body.outputs.assign(message.outputs().begin(), message.outputs().end());
  TD_RETURN_IF_ERROR(ReadEachNode(*message.mutable_nodes(), body.nodes, inputs, depth));
  if (body.outputs.empty() && !body.nodes.empty()) {
    body.outputs = body.nodes.back().outputs;
    std::erase(body.outputs, "");
  }
  return absl::OkStatus();
}

absl::Status ReadNode(v1::Node& message, GraphNode& node, InputMessages& inputs, int depth) {
  node.op = message.op();
  node.inputs.assign(message.inputs().begin(), message.inputs().end());
  node.outputs.assign(message.outputs().begin(), message.outputs().end());
  for (const auto& [name, tensor] : message.tensors()) {
    if (tensor.chunked())
      return Invalid("tensors[", Quote(name), "] is chunked, but only inputs can be");
    node.tensors.emplace_back(name, 0);
  }
  std::ranges::sort(node.tensors);
  for (auto& [name, input] : node.tensors) {
    input = static_cast<int>(inputs.size());
    inputs.push_back(&message.mutable_tensors()->at(name));
  }
  for (const auto& [name, graph] : message.graphs()) node.graphs.push_back({.parameter = name});
  std::ranges::sort(node.graphs, {}, &Body::parameter);
  for (Body& body : node.graphs) {
    const absl::Status status =
        ReadBody(message.mutable_graphs()->at(body.parameter), body, inputs, depth + 1);
    if (!status.ok()) return Within(absl::StrCat("graphs[", Quote(body.parameter), "]"), status);
  }
  return ReadAttrs(message.attrs(), node);
}

bool IsAbsent(const v1::Tensor& message) {
  return !message.has_values() && message.data().empty() && message.ByteSizeLong() == 0;
}

}  // namespace

absl::StatusOr<DType> ReadDType(std::string_view name) {
  if (const std::optional<DType> dtype = ParseDType(name)) return *dtype;
  return Invalid("there is no dtype ", Quote(name), "; there are ", kAnyType.ToString());
}

absl::StatusOr<TensorHeader> ReadHeader(const v1::Tensor& message) {
  TensorHeader header;
  const int sources = message.has_values() + !message.data().empty() + message.chunked() +
                      !message.ref().empty() + message.has_shared();
  if (sources > 1) return Invalid("only one of values, data, chunked, ref and shared may be set");
  if (sources == 0 && IsAbsent(message)) return header;
  if (!message.dtype().empty()) {
    TD_ASSIGN_OR_RETURN(header.dtype, ReadDType(message.dtype()));
  }
  const Dims shape(message.shape().data(), message.shape().size());
  TD_ASSIGN_OR_RETURN(const size_t bytes,
                      CheckedByteSize(header.dtype.value_or(DType::kFloat64), shape));
  header.shape.assign(shape.begin(), shape.end());
  if (!message.ref().empty()) {
    header.source = Source::kRef;
    header.ref = message.ref();
    header.version = message.version();
    return header;
  }
  if (message.version() != 0) return Invalid("version is set, but it means nothing without a ref");
  header.source = Source::kInline;
  if (message.has_values()) {
    TD_RETURN_IF_ERROR(ReadValuesHeader(message.values(), header));
  } else if (sources != 0) {
    TD_RETURN_IF_ERROR(ReadBytesHeader(message, bytes, header));
  } else if (bytes != 0) {
    return Invalid("shape ", FormatDims(shape), " has ", NumElements(shape),
                   NumElements(shape) == 1 ? " element" : " elements",
                   ", but none of values, data, chunked, ref and shared is set");
  }
  return header;
}

absl::Status ReadElements(const v1::Tensor& message, const Tensor& into) {
  if (message.has_shared()) {
    return Invalid("shared is set, but only runs and PutTensor read shared memory");
  }
  std::byte* next = into.data();
  if (message.has_values()) {
    TD_ASSIGN_OR_RETURN(const Shape nesting, Nesting(message.values(), "values"));
    const size_t size = SizeOf(into.dtype);
    return ForEachScalar(message.values(), nesting, "values", [&](const Scalar& scalar) {
      return StoreScalar(scalar, into.dtype, std::exchange(next, next + size));
    });
  }
  for (const std::string_view piece : message.data().Chunks()) {
    if (into.dtype == DType::kBool) TD_RETURN_IF_ERROR(CheckBoolBytes(piece, next - into.data()));
    std::memcpy(std::exchange(next, next + piece.size()), piece.data(), piece.size());
  }
  return absl::OkStatus();
}

absl::Status ReadNodes(google::protobuf::RepeatedPtrField<v1::Node>& nodes, Graph& graph,
                       InputMessages& inputs) {
  return ReadEachNode(nodes, graph.nodes, inputs, /*depth=*/0);
}

std::string DescribeNodeTensor(absl::Span<const GraphNode> nodes, int input) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const auto& [name, number] : nodes[i].tensors) {
      if (number == input) return absl::StrCat("nodes[", i, "].tensors[", Quote(name), "]");
    }
    for (const Body& body : nodes[i].graphs) {
      std::string inner = DescribeNodeTensor(body.nodes, input);
      for (const auto& [name, number] : body.constants) {
        if (number == input) inner = absl::StrCat("constants[", Quote(name), "]");
      }
      if (inner.empty()) continue;
      return absl::StrCat("nodes[", i, "].graphs[", Quote(body.parameter), "].", inner);
    }
  }
  return "";
}

absl::Status ReadGraph(v1::RunRequest& request, Graph& graph, InputMessages& inputs) {
  for (v1::Tensor& input : *request.mutable_inputs()) inputs.push_back(&input);
  graph.num_listed_inputs = request.inputs_size();
  graph.single_op = !request.op().empty();
  if (graph.single_op) {
    graph.nodes.emplace_back().op = request.op();
    TD_RETURN_IF_ERROR(ReadAttrs(request.attrs(), graph.nodes[0]));
  } else if (!request.attrs().empty()) {
    return Invalid("attrs are the parameters of op; in a graph, each node has its own");
  }
  TD_RETURN_IF_ERROR(ReadNodes(*request.mutable_nodes(), graph, inputs));
  for (const v1::Tensor* input : inputs) {
    graph.inputs.push_back({.name = input->name(), .absent = IsAbsent(*input)});
  }
  for (const std::string& name : request.outputs()) graph.outputs.emplace_back(name);
  for (const std::string& name : request.store_as()) graph.kept.push_back(!name.empty());
  return absl::OkStatus();
}

}  // namespace tensord
