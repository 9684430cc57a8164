#include "kernels/runtime/execute.h"

#include <algorithm>

#include "kernels/runtime/constants.h"
#include "kernels/runtime/control.h"
#include "kernels/runtime/execution.h"
#include "kernels/runtime/thread_work.h"

namespace tensord {
namespace {

constexpr size_t kMostExplainedParts = 256;

using ToHost = absl::InlinedVector<bool, 8>;

ToHost OutputsToHost(const Plan& plan, size_t segment, const Binding& binding) {
  if (const std::vector<bool>& listed = plan.segments[segment].to_host;
      segment + 1 < plan.segments.size()) {
    return {listed.begin(), listed.end()};
  }
  ToHost to_host(binding.outputs.size(), true);
  for (size_t i = 0; i < plan.kept.size(); ++i) to_host[i] = !plan.kept[i];
  return to_host;
}

size_t HostBytes(const Binding& binding, const ToHost& to_host, bool on_host) {
  size_t bytes = (binding.slots.size() + binding.outputs.size()) * kBufferOverhead;
  if (on_host) return SaturatingAdd(bytes, binding.allocated_bytes);
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    if (to_host[i]) bytes = SaturatingAdd(bytes, binding.outputs[i].bytes());
  }
  return bytes;
}

// The input whose buffer an output may turn out to have, or -1.
int InputBehind(const Binding& binding, const View& output) {
  return output.slot < binding.num_inputs ? output.slot : binding.slots[output.slot].reuses_input;
}

// Spares nearly every run on the CPU the coroutine that prepares its inputs.
bool AreReadyOnHost(const Plan& plan, const Segment& segment, const Values& values) {
  const auto is_here = [&](int value) {
    return values[value].buffer == nullptr || values[value].on_host();
  };
  const auto is_readable = [&](int value) {
    return values[value].on_host() && values[value].size() <= plan.options.max_outputs;
  };
  return std::ranges::all_of(segment.host_inputs, is_readable) &&
         (plan.constants.empty() || std::ranges::all_of(segment.inputs, is_here));
}

auto Submitted(Device& device, Job& job) {
  return Await<JobResult>(
      [&device, &job](Device::JobDone done) { device.Submit(std::move(job), std::move(done)); });
}

}  // namespace

Values NewValues(const Plan& plan) {
  Values values(plan.num_values);
  if (plan.constants.empty()) return values;
  for (const Segment& segment : plan.segments) {
    for (const int value : segment.inputs) {
      if (const Tensor* constant = plan.constant(value)) values[value] = *constant;
    }
  }
  return values;
}

size_t HostBytes(const Plan& plan, size_t segment, const Binding& binding, bool on_host) {
  return HostBytes(binding, on_host ? ToHost() : OutputsToHost(plan, segment, binding), on_host);
}

Task<absl::StatusOr<Tensor>> Fetch(const Tensor& tensor, Reservation& reservation) {
  TD_CO_RETURN_IF_ERROR(reservation.Ensure(tensor.bytes()));
  Tensor copy{.dtype = tensor.dtype, .shape = tensor.shape};
  const auto download = [&](Device::BufferDone done) {
    tensor.buffer->device()->Download(tensor.buffer, tensor.offset, tensor.bytes(),
                                      std::move(done));
  };
  TD_CO_ASSIGN_OR_RETURN(copy.buffer, co_await Await<absl::StatusOr<BufferPtr>>(download));
  copy.buffer->set_charge(reservation.Split(tensor.bytes()));
  co_return copy;
}

Task<absl::Status> Execution::BringToHost(Tensor& tensor) {
  if (!tensor.on_host()) {
    TD_CO_ASSIGN_OR_RETURN(tensor, co_await Fetch(tensor, context_.reservation));
  }
  co_return absl::OkStatus();
}

Task<absl::Status> Execution::PrepareInputs(const Plan& plan, const Segment& segment,
                                            Values& values) {
  for (const int value : segment.host_inputs) {
    TD_CO_RETURN_IF_ERROR(CheckHostInput(plan, values[value]));
    TD_CO_RETURN_IF_ERROR(co_await BringToHost(values[value]));
  }
  for (const int value : segment.inputs) {
    const Tensor* constant = plan.constant(value);
    if (constant == nullptr) continue;
    // An earlier attempt may have left a copy on another device here.
    values[value] = *constant;
    if (context_.on_host) continue;
    auto& gpu = static_cast<Accelerator&>(context_.device);
    TD_CO_ASSIGN_OR_RETURN(values[value].buffer, co_await plan.replicas->On(gpu, constant->buffer));
  }
  co_return absl::OkStatus();
}

Task<absl::StatusOr<Tensors>> Execution::RunPlan(const Plan& plan, Values& values,
                                                 std::shared_ptr<const Binding> first) {
  // A later segment may still read what the first would overwrite.
  for (size_t i = 0; plan.segments.size() > 1 && i < plan.inputs.size(); ++i) {
    if (values[i].buffer != nullptr) values[i].buffer->set_writable(false);
  }
  const size_t held_outside = held_bytes;
  for (size_t index = 0;; ++index) {
    if (context_.explanation != nullptr && index < kMostExplainedParts) {
      held_bytes = held_outside + HeldBytes(plan, values, index);
    }
    const Segment& segment = plan.segments[index];
    const bool is_last = index + 1 == plan.segments.size();
    std::shared_ptr<const Binding> binding = std::exchange(first, nullptr);
    if (segment.nodes.empty() && !is_last) continue;
    if (!context_.on_host || !AreReadyOnHost(plan, segment, values)) {
      TD_CO_RETURN_IF_ERROR(co_await PrepareInputs(plan, segment, values));
    }
    if (segment.is_control) {
      const PlanNode& node = plan.nodes[segment.nodes[0]];
      const absl::Status status = co_await RunControl(*this, plan, node, values);
      if (!status.ok()) co_return Within(node.label, status);
    } else {
      if (binding == nullptr) {
        if (plan.slow_to_bind() && context_.workers != nullptr && !context_.on_host) {
          co_await MoveTo(*context_.workers);
        }
        const Interruptible interruptible(context_.cancellation);
        TD_CO_ASSIGN_OR_RETURN(binding, context_.plans.Bind(plan, index, values));
      }
      Job job{.to_host = OutputsToHost(plan, index, *binding)};
      if (is_last && &plan == outermost && context_.rewrite_last) {
        binding = context_.rewrite_last(std::move(binding));
        job.to_host.resize(binding->outputs.size(), false);
      }
      if (&plan == outermost) job.output_memory = context_.output_memory;
      job.binding = std::move(binding);
      for (const int value : segment.inputs) job.inputs.push_back(values[value]);
      // As RunJob, whose coroutine would cost a tiny run a tenth of its time.
      TD_CO_RETURN_IF_ERROR(BeginJob(job));
      JobResult result = co_await Submitted(context_.device, job);
      TD_CO_RETURN_IF_ERROR(EndJob(result));
      held_bytes = held_outside;
      if (is_last) co_return std::move(result.outputs);
      for (size_t i = 0; i < segment.outputs.size(); ++i) {
        values[segment.outputs[i]] = std::move(result.outputs[i]);
      }
    }
    for (const int value : segment.expiring) values[value] = {};
  }
}

absl::Status Execution::RunAtOnce(const Plan& plan, const Values& values,
                                  std::shared_ptr<const Binding> binding, Tensors& outputs) {
  Job job{.binding = std::move(binding), .output_memory = context_.output_memory};
  job.inputs.reserve(job.binding->num_inputs);
  for (const int value : plan.segments[0].inputs) job.inputs.push_back(values[value]);
  TD_RETURN_IF_ERROR(BeginJob(job));
  JobResult result;
  context_.device.RunAtOnce(job, result);
  TD_RETURN_IF_ERROR(EndJob(result));
  outputs = std::move(result.outputs);
  return absl::OkStatus();
}

Task<absl::StatusOr<Tensors>> Execution::RunJob(Job job) {
  TD_CO_RETURN_IF_ERROR(BeginJob(job));
  JobResult result = co_await Submitted(context_.device, job);
  TD_CO_RETURN_IF_ERROR(EndJob(result));
  co_return std::move(result.outputs);
}

absl::Status Execution::BeginJob(Job& job) {
  const Binding* binding = job.binding.get();
  Device& device = context_.device;
  TD_RETURN_IF_ERROR(device.kernels().Check(*binding));
  TD_RETURN_IF_ERROR(context_.reservation.Ensure(SaturatingAdd(
      HostBytes(*binding, job.to_host, context_.on_host), device.HostScratchBytes(*binding))));
  for (const Constant& constant : binding->constants) job.inputs.push_back(constant.tensor);
  job.cancellation = &context_.cancellation;
  job.time_steps = context_.explanation != nullptr;
  if (job.time_steps) explained_ = job.binding;
  behind_.clear();
  for (const View& output : binding->outputs) {
    const int input = InputBehind(*binding, output);
    behind_.push_back(input >= 0 ? job.inputs[input].buffer.get() : nullptr);
  }
  return absl::OkStatus();
}

absl::Status Execution::EndJob(JobResult& result) {
  context_.timing.queue += result.timing.queue;
  context_.timing.compute += result.timing.compute;
  context_.timing.transfer += result.timing.transfer;
  if (!result.status.ok()) return result.status;
  if (context_.explanation != nullptr) Record(explained_, result);

  for (size_t i = 0; i < result.outputs.size(); ++i) {
    Buffer& buffer = *result.outputs[i].buffer;
    if (buffer.writable()) buffer.set_writable(false);
    // An input's buffer has its charge, and others may be reading it.
    if (buffer.device() == nullptr && &buffer != behind_[i] && !buffer.charged()) {
      buffer.set_charge(context_.reservation.Split(buffer.size()));
    }
  }
  return absl::OkStatus();
}

void Execution::Record(const std::shared_ptr<const Binding>& binding, const JobResult& result) {
  Explanation& explanation = *context_.explanation;
  explanation.peak_bytes =
      std::max(explanation.peak_bytes, PeakBytes(*binding, context_.device, held_bytes));
  if (binding->steps.empty()) return;
  if (!part_of_.contains(binding.get()) && explanation.parts.size() == kMostExplainedParts) {
    explanation.note = absl::StrCat("only the first ", kMostExplainedParts, " parts are listed");
    return;
  }
  const auto [it, is_new] = part_of_.try_emplace(binding.get(), explanation.parts.size());
  if (is_new) {
    explanation.parts.push_back({binding, within, context_.device.name()});
  }
  Explanation::Part& part = explanation.parts[it->second];
  ++part.runs;
  part.step_seconds.resize(result.step_seconds.size());
  for (size_t i = 0; i < result.step_seconds.size(); ++i) {
    part.step_seconds[i] += result.step_seconds[i];
  }
}

bool CanExecuteAtOnce(const Plan& plan, const Values& values, const Binding& first,
                      const ExecutionContext& context) {
  return plan.segments.size() == 1 && context.on_host && !context.rewrite_last &&
         context.device.RunsAtOnce(first) && AreReadyOnHost(plan, plan.segments[0], values);
}

absl::Status ExecuteAtOnce(const Plan& plan, const Values& values,
                           std::shared_ptr<const Binding> first, const ExecutionContext& context,
                           Tensors& outputs) {
  return Execution(context).RunAtOnce(plan, values, std::move(first), outputs);
}

Task<absl::StatusOr<Tensors>> Execute(const Plan& plan, Values& values,
                                      std::shared_ptr<const Binding> first,
                                      const ExecutionContext& context) {
  Execution execution(context);
  execution.outermost = &plan;
  co_return co_await execution.RunPlan(plan, values, std::move(first));
}

}  // namespace tensord
