#include "kernels/runtime/control.h"

#include <algorithm>
#include <cstring>

#include "absl/time/clock.h"
#include "kernels/runtime/execution.h"
#include "kernels/runtime/stack.h"
#include "kernels/tensor/host_memory.h"

namespace tensord {
namespace {

constexpr int kNone = PlanNode::kNone;
// A loop may have begun on a thread of gRPC's, which it leaves soon; then it shares the pool.
constexpr absl::Duration kFirstSlice = absl::Microseconds(200);
constexpr absl::Duration kSlice = absl::Milliseconds(2);

// The values of the node's list parameter.
std::vector<int> Listed(const PlanNode& node) {
  std::vector<int> values;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (node.operands[i] != kNone && node.ParameterOf(i).is_list)
      values.push_back(node.operands[i]);
  }
  return values;
}

template <typename T>
absl::StatusOr<Tensor> HostScalar(DType dtype, T value) {
  TD_ASSIGN_OR_RETURN(BufferPtr buffer, AllocateHost(sizeof(T)));
  std::memcpy(buffer->data(), &value, sizeof(T));
  Tensor scalar;
  scalar.dtype = dtype;
  scalar.buffer = std::move(buffer);
  return scalar;
}

// One run of a control-flow node.
class ControlRun {
 public:
  ControlRun(Execution& execution, const Plan& plan, const PlanNode& node, Values& values)
      : execution_(execution),
        plan_(plan),
        node_(node),
        values_(values),
        settings_(node.settings),
        args_(*node.schema, settings_, facts_) {}

  Task<absl::StatusOr<Tensors>> Run() {
    TD_CO_RETURN_IF_ERROR(ReadSettings());
    for (const int value : Listed(node_)) state_.push_back(values_[value]);
    const Control control = node_.schema->control();
    Enter(node_.bodies[control == Control::kIf && !args_.Bool("cond") ? 1 : 0]);
    if (control == Control::kIf) co_return co_await RunBody();
    if (control == Control::kLoop) co_return co_await Loop();
    co_return co_await Scan();
  }

 private:
  absl::Status ReadSettings() {
    for (size_t i = 0; i < settings_.size(); ++i) {
      const int value = node_.operands[i];
      if (value == kNone || !node_.ParameterOf(i).is_setting()) continue;
      const Tensor& tensor = plan_.constant(value) ? *plan_.constant(value) : values_[value];
      TD_RETURN_IF_ERROR(CheckHostInput(plan_, tensor));
      TD_ASSIGN_OR_RETURN(settings_[i], ReadSetting(node_.ParameterOf(i), tensor));
    }
    return absl::OkStatus();
  }

  void Enter(const PlanBody& body) {
    body_ = &body;
    inner_ = NewValues(*body.plan);
    for (const auto& [outer, inner] : body.captures) inner_[inner] = values_[outer];
    if (execution_.context().explanation == nullptr) return;
    absl::StrAppend(&execution_.within, execution_.within.empty() ? "" : " > ", node_.label, " ",
                    body.parameter);
  }

  Task<absl::StatusOr<Tensors>> RunBody() {
    absl::StatusOr<Tensors> outputs = co_await execution_.RunPlan(*body_->plan, inner_, nullptr);
    if (!outputs.ok()) co_return Within(body_->parameter, outputs.status());
    co_return outputs;
  }

  Task<absl::Status> BeginTurn() {
    const ExecutionContext& context = execution_.context();
    if (++execution_.iterations > plan_.options.max_iterations) {
      co_return LimitExceeded("max-iterations",
                              absl::StrCat("the run's loops have taken the limit of ",
                                           plan_.options.max_iterations, " turns"));
    }
    if (execution_.iterations == 1) execution_.yield_at = absl::Now() + kFirstSlice;
    if (context.workers != nullptr && absl::Now() > execution_.yield_at) {
      co_await MoveTo(*context.workers);
      execution_.yield_at = absl::Now() + kSlice;
    }
    co_return context.cancellation.status();
  }

  // The body's outputs are `skipped` others, then the new state, then what is stacked.
  Task<absl::Status> Collect(Tensors& outputs, size_t skipped) {
    std::move(outputs.begin() + skipped, outputs.begin() + skipped + state_.size(), state_.begin());
    for (size_t i = 0, at = skipped + state_.size(); i < stacks_.size(); ++i, ++at) {
      if (!IsRead(state_.size() + i)) continue;
      const absl::Status status = co_await stacks_[i].Push(execution_, std::move(outputs[at]));
      if (!status.ok()) co_return AboutOutput(at, status);
    }
    co_return absl::OkStatus();
  }

  bool IsRead(size_t result) const {
    return result < node_.results.size() && node_.results[result] != kNone;
  }

  absl::Status AboutOutput(size_t output, const absl::Status& status) const {
    return Within(absl::StrCat("the body's output ", Quote(body_->plan->output_names[output])),
                  status);
  }

  // `inner_` holds what a first turn would take.
  Task<absl::StatusOr<Tensors>> Results(bool ran, size_t skipped, Dims axes, Dims directions) {
    Tensors results;
    for (Tensor& tensor : state_) {
      TD_CO_ASSIGN_OR_RETURN(Tensor whole, co_await Rearranged(execution_, tensor, 0, 0));
      results.push_back(std::move(whole));
    }
    std::optional<Tensors> outlines;
    for (size_t i = 0, at = skipped + state_.size(); i < stacks_.size(); ++i, ++at) {
      results.emplace_back();
      if (!IsRead(state_.size() + i)) continue;
      if (!ran && !outlines) {
        TD_CO_ASSIGN_OR_RETURN(outlines, InferOutputs(*body_->plan, inner_));
      }
      if (!ran && !outlines) {
        co_return AboutOutput(at, Invalid("its shape depends on data, and the body never ran"));
      }
      const int64_t axis = axes.empty() ? 0 : axes[i];
      const bool reversed = !directions.empty() && directions[i] == 1;
      Tensor like;
      if (!ran) like = (*outlines)[at];
      absl::StatusOr<Tensor> stacked = co_await stacks_[i].Finish(execution_, axis, reversed, like);
      if (!stacked.ok()) co_return AboutOutput(at, stacked.status());
      results.back() = *std::move(stacked);
    }
    co_return results;
  }

  Task<absl::StatusOr<Tensors>> Loop() {
    const int64_t turns = args_.Has("m") ? args_.Int("m") : INT64_MAX;
    bool going = !args_.Has("cond") || args_.Bool("cond");
    TD_CO_ASSIGN_OR_RETURN(inner_[1], HostScalar(DType::kBool, going));
    stacks_.resize(CountResults(node_) - state_.size());
    for (int64_t turn = 0;; ++turn) {
      TD_CO_ASSIGN_OR_RETURN(inner_[0], HostScalar(DType::kInt64, turn));
      std::ranges::copy(state_, inner_.begin() + 2);
      if (turn >= turns || !going) co_return co_await Results(turn > 0, 1, {}, {});
      TD_CO_RETURN_IF_ERROR(co_await BeginTurn());
      TD_CO_ASSIGN_OR_RETURN(Tensors outputs, co_await RunBody());
      const Tensor& cond = outputs[0];
      if (cond.dtype != DType::kBool || cond.size() != 1) {
        co_return AboutOutput(0, Invalid("it is ", cond.dtype, FormatDims(cond.shape),
                                         ", but the condition must be one bool"));
      }
      going = !args_.Has("cond") || *cond.data() != std::byte{0};
      inner_[1] = cond;
      TD_CO_RETURN_IF_ERROR(co_await Collect(outputs, 1));
    }
  }

  // Empty if it is not given.
  absl::StatusOr<Dims> List(std::string_view name, size_t count) const {
    const Dims list = args_.Has(name) ? args_.Ints(name) : Dims();
    if (!list.empty() && list.size() != count) {
      return Invalid(name, " has ", list.size(), " entries, but must have ", count);
    }
    const auto is_direction = [](int64_t entry) { return entry == 0 || entry == 1; };
    if (name.ends_with("directions") && !std::ranges::all_of(list, is_direction)) {
      return Invalid(name, " is ", FormatDims(list), ", but must hold 0 (forward) or 1 (reverse)");
    }
    return list;
  }

  // Takes the scanned inputs off the state, each with its scanned axis first.
  Task<absl::StatusOr<Tensors>> TakeScanned() {
    const int64_t count = args_.Int("num_scan_inputs");
    const int64_t least = std::max<int64_t>(1, std::ssize(state_) - CountResults(node_));
    if (count < least || count > std::ssize(state_)) {
      co_return Invalid("num_scan_inputs is ", count, ", but there are ", state_.size(),
                        " inputs and the body has ", CountResults(node_),
                        " outputs (valid: ", least, " to ", state_.size(), ")");
    }
    Tensors scanned(state_.end() - count, state_.end());
    state_.resize(state_.size() - count);
    TD_CO_ASSIGN_OR_RETURN(const Dims axes, List("scan_input_axes", count));
    for (size_t i = 0; i < scanned.size(); ++i) {
      const std::string name = absl::StrCat("scan input ", i);
      TD_CO_ASSIGN_OR_RETURN(const int axis, ResolveAxis("its axis", axes.empty() ? 0 : axes[i],
                                                         {.shape = scanned[i].shape}, name));
      if (axis != 0) {
        TD_CO_ASSIGN_OR_RETURN(scanned[i], co_await Rearranged(execution_, scanned[i], axis, 0));
      }
      if (scanned[i].shape[0] != scanned[0].shape[0]) {
        co_return Invalid(name, " has length ", scanned[i].shape[0], ", but scan input 0 has ",
                          scanned[0].shape[0]);
      }
    }
    co_return scanned;
  }

  Task<absl::StatusOr<Tensors>> Scan() {
    TD_CO_ASSIGN_OR_RETURN(const Tensors scanned, co_await TakeScanned());
    stacks_.resize(CountResults(node_) - state_.size());
    TD_CO_ASSIGN_OR_RETURN(const Dims backward, List("scan_input_directions", scanned.size()));
    TD_CO_ASSIGN_OR_RETURN(const Dims axes, List("scan_output_axes", stacks_.size()));
    TD_CO_ASSIGN_OR_RETURN(const Dims directions, List("scan_output_directions", stacks_.size()));
    const int64_t turns = scanned[0].shape[0];
    for (int64_t turn = 0;; ++turn) {
      if (turn == turns && turn > 0) co_return co_await Results(true, 0, axes, directions);
      std::ranges::copy(state_, inner_.begin());
      for (size_t i = 0; i < scanned.size(); ++i) {
        Tensor& slice = inner_[state_.size() + i] = scanned[i];
        slice.shape.erase(slice.shape.begin());
        TD_CO_RETURN_IF_ERROR(CheckedByteSize(slice.dtype, slice.shape).status());
        const bool reversed = !backward.empty() && backward[i] == 1;
        slice.offset += slice.bytes() * (reversed ? turns - 1 - turn : turn);
        if (turns == 0) slice.buffer = nullptr;
      }
      if (turns == 0) co_return co_await Results(false, 0, axes, directions);
      TD_CO_RETURN_IF_ERROR(co_await BeginTurn());
      TD_CO_ASSIGN_OR_RETURN(Tensors outputs, co_await RunBody());
      TD_CO_RETURN_IF_ERROR(co_await Collect(outputs, 0));
    }
  }

  Execution& execution_;
  const Plan& plan_;
  const PlanNode& node_;
  Values& values_;
  std::vector<Argument> settings_;
  const Args::Node facts_;
  const Args args_;

  const PlanBody* body_ = nullptr;
  Values inner_;
  Tensors state_;
  std::vector<Stack> stacks_;
};

absl::Status CheckCounts(const PlanBody& body, size_t inputs, size_t outputs,
                         std::string_view rule) {
  const Plan& plan = *body.plan;
  if (plan.inputs.size() == inputs && plan.output_names.size() >= outputs) return absl::OkStatus();
  return Invalid(body.parameter, " has ", plan.inputs.size(), " inputs and ",
                 plan.output_names.size(), " outputs, but needs ", inputs, " and at least ",
                 outputs, ": ", rule);
}

}  // namespace

absl::Status CheckControl(const PlanNode& node) {
  const size_t listed = Listed(node).size();
  const PlanBody& body = node.bodies[0];
  if (node.schema->control() == Control::kIf) {
    for (const PlanBody& branch : node.bodies) {
      TD_RETURN_IF_ERROR(CheckCounts(branch, 0, 1, "a branch reads the enclosing graph's names"));
    }
    if (const size_t other = node.bodies[1].plan->output_names.size();
        other != CountResults(node)) {
      return Invalid("then_branch has ", CountResults(node), " outputs, but else_branch has ",
                     other);
    }
  } else if (node.schema->control() == Control::kLoop) {
    TD_RETURN_IF_ERROR(CheckCounts(body, 2 + listed, 1 + std::max<size_t>(listed, 1),
                                   "it takes the turn, the condition and each carried value, and "
                                   "gives the condition, each carried value and what to stack"));
  } else {
    TD_RETURN_IF_ERROR(CheckCounts(body, listed, 1, "one input for each of the node's"));
  }
  if (node.results.size() <= CountResults(node)) return absl::OkStatus();
  return Invalid("it gives ", CountResults(node), " outputs, but the node names ",
                 node.results.size());
}

size_t CountResults(const PlanNode& node) {
  return node.bodies[0].plan->output_names.size() - (node.schema->control() == Control::kLoop);
}

Task<absl::Status> RunControl(Execution& execution, const Plan& plan, const PlanNode& node,
                              Values& values) {
  // A single operator's outputs are chosen after CheckControl.
  TD_CO_RETURN_IF_ERROR(CheckControl(node));
  const size_t outside = execution.within.size();
  ControlRun run(execution, plan, node, values);
  TD_CO_ASSIGN_OR_RETURN(Tensors results, co_await run.Run());
  execution.within.resize(outside);
  for (size_t i = 0; i < node.results.size(); ++i) {
    if (node.results[i] != kNone) values[node.results[i]] = std::move(results[i]);
  }
  co_return absl::OkStatus();
}

}  // namespace tensord
