// What to run. The fields are those of tensor_service.proto, whose comments define them.
#ifndef TENSORD_CLIENT_CPP_INCLUDE_TENSORD_REQUEST_H_
#define TENSORD_CLIENT_CPP_INCLUDE_TENSORD_REQUEST_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensord/status.h"
#include "tensord/tensor.h"

namespace tensord::client {

// NOLINTBEGIN(google-explicit-constructor): these types are written as their contents.

// An attribute: true, 3, 0.5, "mean" or {{1, 2}, {3, 4}}. Integers travel exactly.
struct Value {
  using List = std::vector<Value>;

  Value() : data(List()) {}
  Value(bool flag) : data(flag) {}
  Value(std::signed_integral auto number) : data(static_cast<int64_t>(number)) {}
  Value(std::unsigned_integral auto number) : data(static_cast<uint64_t>(number)) {}
  Value(double number) : data(number) {}
  Value(const char* text) : data(std::string(text)) {}
  Value(std::string text) : data(std::move(text)) {}
  Value(std::initializer_list<Value> items) : data(List(items)) {}
  Value(List items) : data(std::move(items)) {}

  std::variant<List, bool, int64_t, uint64_t, double, std::string> data;
};

using Attrs = std::map<std::string, Value>;

// A resident tensor. With a version, the run is kAborted unless the tensor has that one.
struct Ref {
  std::string name = {};
  uint64_t version = 0;
};

// A small tensor as numbers. Without a dtype its first reader decides: int64 for an index, a
// program's declared dtype, else float32.
struct Literal {
  Value values = {};
  std::optional<DType> dtype = {};
  // Given, `values` may be flat.
  Shape shape = {};
};

struct Input {
  // The first alternative skips an optional input.
  using Data = std::variant<std::monostate, Tensor, Ref, Literal, std::shared_ptr<Source>>;

  Input() = default;
  template <std::convertible_to<Data> T>
  Input(T contents) : data(std::move(contents)) {}
  Input(std::string input_name, Data contents)
      : name(std::move(input_name)), data(std::move(contents)) {}

  // Inputs without one go by position.
  std::string name;
  Data data;
};

// NOLINTEND(google-explicit-constructor)

// An input or an output of a graph or program.
struct Parameter {
  std::string name = {};
  std::optional<DType> dtype = {};
  // -1 is a size that each run chooses.
  Shape shape = {};
  std::vector<std::string> axis_names = {};
  bool any_rank = false;
  bool has_default = false;
};

struct Graph;

struct Node {
  std::string op = {};
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  Attrs attrs = {};
  // Attributes that are tensors, by their names, and the bodies of if, loop and scan.
  std::vector<Input> tensors = {};
  std::map<std::string, std::shared_ptr<const Graph>> graphs = {};
};

// Its tensors travel in one message, so large weights are better put first, and named by a Ref.
struct Graph {
  std::vector<Parameter> inputs = {};
  std::vector<Input> constants = {};
  std::vector<Node> nodes = {};
  std::vector<std::string> outputs = {};
};

// The JSON form of the message tensord.v1.Graph.
TENSORD_EXPORT Result<Graph> GraphFromJson(std::string_view json);
TENSORD_EXPORT Result<std::string> GraphToJson(const Graph& graph);

enum class Explain : uint8_t {
  kNo,
  kPlan,  // Says what the run would do, and neither runs nor changes anything.
  kRun,   // Runs, and says how long each step took.
};

struct RunRequest {
  // Exactly one of op, nodes and program.
  std::string op = {};
  std::vector<Node> nodes = {};
  std::string program = {};
  int64_t model_version = 0;

  std::vector<Input> inputs = {};
  // Of `op`.
  Attrs attrs = {};
  std::vector<std::string> outputs = {};
  // Output i stays on the server as store_as[i], unless that is empty.
  std::vector<std::string> store_as = {};
  std::vector<std::string> release = {};
  bool durable = false;
  uint32_t idle_seconds = 0;
  std::string device = {};
  std::string id = {};
  Explain explain = Explain::kNo;
  // Output i is written to the start of out[i], unless that is empty, and its tensor is a view of
  // that. A run that ends without an answer may go on writing, so later ones refuse those bytes.
  std::vector<SharedBuffer> out = {};
};

struct PutOptions {
  std::string device = {};
  bool durable = false;
  uint32_t idle_seconds = 0;
};

struct LoadOptions {
  std::string device = {};
  bool durable = false;
  int32_t max_batch = 0;
  std::string precision = {};
  // The resident tensor for each named ONNX initializer.
  std::map<std::string, std::string> weights = {};
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_INCLUDE_TENSORD_REQUEST_H_
