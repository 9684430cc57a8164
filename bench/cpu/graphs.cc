// Whole graphs on the CPU behind a C interface, which graphs.py loads. Takes only what that file
// sends.
#include <deque>
#include <string>

#include "absl/strings/str_split.h"
#include "bench/cpu/borrowing.h"
#include "kernels/cpu/backend.h"
#include "kernels/ops/ops.h"
#include "kernels/runtime/execute.h"

namespace tensord::bench {
namespace {

struct Engine {
  explicit Engine(int threads) : pool(cpu::StartWorkers(threads)) {}

  std::string_view Keep(const char* text) { return texts.emplace_back(text); }
  std::vector<std::string_view> Names(const char* text) {
    if (*text == '\0') return {};
    return absl::StrSplit(Keep(text), ',');
  }

  const char* Say(const absl::Status& status) {
    said = status.message();
    return said.c_str();
  }

  Values Inputs() const {
    Values values = NewValues(*plan);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (graph.inputs[i].constant == nullptr) values[i] = inputs[i];
    }
    return values;
  }

  Detached Start(Values& values, std::shared_ptr<const Binding> first,
                 const ExecutionContext& context,
                 std::optional<absl::StatusOr<Tensors>>& outputs) const {
    outputs = co_await Execute(*plan, values, std::move(first), context);
  }

  // What the server does for a repeated call of a program, from the lookup of its binding on.
  absl::Status Run(Tensors& into) {
    Values values = Inputs();
    TD_ASSIGN_OR_RETURN(std::shared_ptr<const Binding> first, plans.Bind(*plan, 0, values));
    Reservation reservation;
    Timing timing;
    const ExecutionContext context{plans, *device, true, cancellation, reservation, timing};
    if (CanExecuteAtOnce(*plan, values, *first, context)) {
      return ExecuteAtOnce(*plan, values, std::move(first), context, into);
    }
    std::optional<absl::StatusOr<Tensors>> outputs;
    Start(values, std::move(first), context, outputs);
    while (!outputs) caller.RunPosted();
    TD_ASSIGN_OR_RETURN(into, *std::move(outputs));
    return absl::OkStatus();
  }

  const Registry ops = AllOps();
  PlanCache plans{ops, {.evaluator = cpu::Evaluate, .host_only = true}};
  const std::unique_ptr<Workers> pool;
  CallerTakesJobs caller{*pool};
  const std::unique_ptr<Device> device = cpu::OpenDevice(caller);
  const Cancellation cancellation;

  std::deque<std::string> texts;
  std::deque<Tensor> inputs;
  Graph graph;
  std::shared_ptr<const Plan> plan;
  Tensors results;
  std::string said;
};

std::unique_ptr<Engine> engine;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Returns the device's description.
const char* GraphOpen(int threads) {
  engine = std::make_unique<Engine>(threads);
  engine->said = engine->device->description();
  return engine->said.c_str();
}

void GraphClear() {
  engine->plan = nullptr;
  engine->results.clear();
  engine->graph = {};
  engine->inputs.clear();
  engine->texts.clear();
}

void GraphAddInput(const char* name, const char* dtype, const int64_t* shape, int rank, void* data,
                   bool constant) {
  Tensor& tensor = engine->inputs.emplace_back(
      Tensor{.dtype = ParseDType(dtype).value(), .shape = Shape(shape, shape + rank)});
  tensor.buffer = std::make_shared<BorrowedBuffer>(data, tensor.bytes());
  engine->graph.inputs.push_back(
      {.name = engine->Keep(name), .constant = constant ? &tensor : nullptr});
  ++engine->graph.num_listed_inputs;
}

// Names have commas between them.
void GraphAddNode(const char* op, const char* inputs, const char* outputs) {
  engine->graph.nodes.push_back(
      {.op = engine->Keep(op), .inputs = engine->Names(inputs), .outputs = engine->Names(outputs)});
}

// To the last node: `text`, or if that is null, numbers; a count of -1 is one that is no list.
void GraphAddAttribute(const char* name, const char* text, const double* numbers, int count) {
  auto& [key, literal] = engine->graph.nodes.back().attrs.emplace_back();
  key = engine->Keep(name);
  if (count >= 0) literal.shape = {count};
  if (text != nullptr) literal.items.emplace_back(engine->Keep(text));
  for (int i = 0; text == nullptr && i < std::abs(count); ++i)
    literal.items.emplace_back(numbers[i]);
}

// These three return what went wrong, or "".

const char* GraphCompile() {
  const auto plan = Compile(engine->graph, engine->ops, engine->plans.options());
  engine->plan = plan.value_or(nullptr);
  return engine->Say(plan.status());
}

// The first segment, past the cache.
const char* GraphBind() { return engine->Say(Bind(*engine->plan, 0, engine->Inputs()).status()); }

const char* GraphRunAndKeep() {
  engine->results.clear();
  return engine->Say(engine->Run(engine->results));
}

// Allocates the outputs, computes them and frees them.
void GraphRun() {
  Tensors outputs;
  engine->Run(outputs).IgnoreError();
}

// Of a kept result. Returns its elements, or null if there is no such result.
const void* GraphResult(size_t index, const char** dtype, int64_t* size) {
  if (index >= engine->results.size()) return nullptr;
  const Tensor& result = engine->results[index];
  *dtype = DTypeName(result.dtype).data();
  *size = result.size();
  return result.data();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace tensord::bench
