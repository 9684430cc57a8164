// The CPU back end behind a C interface, which engine.py loads. Takes only what that file sends.
#include <cstring>
#include <deque>
#include <string>
#include <utility>

#include "absl/synchronization/notification.h"
#include "bench/cpu/borrowing.h"
#include "kernels/cpu/backend.h"
#include "kernels/ops/ops.h"
#include "kernels/runtime/plan.h"
#include "kernels/tensor/error.h"

namespace tensord::bench {
namespace {

// One operator at a time, bound once, as the server's cache of plans would hold it.
struct Engine {
  explicit Engine(int threads) : pool(cpu::StartWorkers(threads)) {}

  absl::Status Bind(const char* op) {
    Graph graph = {.single_op = true, .num_listed_inputs = static_cast<int>(inputs.size())};
    graph.inputs.resize(inputs.size());
    graph.nodes.push_back({.op = op});
    for (const auto& [name, value] : attributes) {
      auto& attribute = graph.nodes[0].attrs.emplace_back();
      attribute.first = name;
      attribute.second.items.emplace_back(value);
    }
    TD_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, Compile(graph, ops, {}));
    Tensors values = inputs;
    values.resize(plan->num_values);
    TD_ASSIGN_OR_RETURN(Binding bound, tensord::Bind(*plan, 0, values));
    binding = std::make_shared<const Binding>(std::move(bound));
    return absl::OkStatus();
  }

  Job MakeJob(size_t variant) const {
    Job job = {.binding = binding, .inputs = inputs};
    job.inputs.back().offset = variant * inputs.back().bytes();
    return job;
  }

  JobResult Run(size_t variant) {
    Job job = MakeJob(variant);
    JobResult result;
    if (direct->RunsAtOnce(*binding)) {
      direct->RunAtOnce(job, result);
    } else {
      direct->Submit(std::move(job), [&](JobResult done) { result = std::move(done); });
      caller.RunPosted();
    }
    return result;
  }

  const Registry ops = AllOps();
  const std::unique_ptr<Workers> pool;
  CallerTakesJobs caller{*pool};
  const std::unique_ptr<Device> direct = cpu::OpenDevice(caller);
  const std::unique_ptr<Device> queued = cpu::OpenDevice(*pool);

  Tensors inputs;
  std::deque<std::pair<std::string, double>> attributes;
  std::shared_ptr<const Binding> binding;
  std::byte* copy_to = nullptr;
  absl::Span<const std::byte> copy_from;
  std::string text;  // What was last returned as a C string.
};

std::unique_ptr<Engine> engine;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Returns the device's description.
const char* Open(int threads) {
  engine = std::make_unique<Engine>(threads);
  engine->text = engine->direct->description();
  return engine->text.c_str();
}

int AvailableThreads() { return cpu::AvailableThreads(); }

void Clear() {
  engine->inputs.clear();
  engine->attributes.clear();
}

// The last input may hold several variants of this shape, one after the other.
void AddInput(const char* dtype, const int64_t* shape, int rank, void* data, size_t bytes) {
  engine->inputs.push_back({.dtype = ParseDType(dtype).value(),
                            .shape = Shape(shape, shape + rank),
                            .buffer = std::make_shared<BorrowedBuffer>(data, bytes)});
}

// In the order of their names.
void AddAttribute(const char* name, double value) { engine->attributes.emplace_back(name, value); }

// Returns what went wrong, or "".
const char* BindOperator(const char* op) {
  engine->text = engine->Bind(op).message();
  return engine->text.c_str();
}

// Each of these allocates the outputs, computes them and frees them.

void Run(int variant) { engine->Run(variant); }

void RunQueued(int variant) {
  absl::Notification done;
  engine->queued->Submit(engine->MakeJob(variant), [&](const JobResult&) { done.Notify(); });
  done.WaitForNotification();
}

// Also copies the outputs, one after the other, if they have `bytes` in all. Returns whether so.
bool RunInto(int variant, std::byte* to, size_t bytes) {
  for (const Tensor& output : engine->Run(variant).outputs) {
    if (output.bytes() > bytes) return false;
    memcpy(to, output.data(), output.bytes());
    to += output.bytes();
    bytes -= output.bytes();
  }
  return bytes == 0;
}

void SetCopy(std::byte* to, const std::byte* from, size_t bytes) {
  engine->copy_to = to;
  engine->copy_from = {from, bytes};
}

// The limit: the C library's memcpy, in `slices` at once.
void Copy(int slices) {
  const absl::Span<const std::byte> from = engine->copy_from;
  engine->pool->ParallelFor(slices, [&](int64_t i) {
    const size_t begin = from.size() * i / slices;
    memcpy(engine->copy_to + begin, &from[begin], from.size() * (i + 1) / slices - begin);
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace tensord::bench
