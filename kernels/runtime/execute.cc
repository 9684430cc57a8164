#include "kernels/runtime/execute.h"

#include <algorithm>

namespace tensord {
namespace {

// About what a buffer costs beside its elements.
constexpr size_t kBufferOverhead = 256;

bool GoesToHost(const Plan& plan, size_t segment, size_t output) {
  return segment + 1 == plan.segments.size() && !(output < plan.kept.size() && plan.kept[output]);
}

Job MakeJob(const Plan& plan, size_t segment, const Values& values,
            std::shared_ptr<const Binding> binding, const Cancellation& cancellation) {
  Job job{.binding = std::move(binding), .cancellation = &cancellation};
  for (const int value : plan.segments[segment].inputs) {
    // A later segment may still read it.
    if (plan.segments.size() > 1) values[value].buffer->set_writable(false);
    job.inputs.push_back(values[value]);
  }
  for (size_t i = 0; i < job.binding->outputs.size(); ++i) {
    job.to_host.push_back(GoesToHost(plan, segment, i));
  }
  return job;
}

}  // namespace

Values NewValues(const Plan& plan) {
  Values values(plan.num_values);
  for (const auto& [value, constant] : plan.constants) values[value] = constant;
  return values;
}

size_t HostBytes(const Plan& plan, size_t segment, const Binding& binding, bool on_host) {
  const size_t overhead = (binding.slots.size() + binding.outputs.size()) * kBufferOverhead;
  if (on_host) return SaturatingAdd(overhead, binding.allocated_bytes);
  size_t bytes = overhead;
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    if (GoesToHost(plan, segment, i)) bytes = SaturatingAdd(bytes, binding.outputs[i].bytes());
  }
  return bytes;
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

Task<absl::StatusOr<Tensors>> Execute(const Plan& plan, Values& values,
                                      std::shared_ptr<const Binding> first,
                                      const ExecutionContext& context) {
  for (size_t index = 0;; ++index) {
    const Segment& segment = plan.segments[index];
    std::shared_ptr<const Binding> binding = std::exchange(first, nullptr);
    if (binding == nullptr) {
      for (const int value : segment.host_inputs) {
        TD_CO_RETURN_IF_ERROR(CheckHostInput(plan, values[value]));
        if (values[value].on_host()) continue;
        TD_CO_ASSIGN_OR_RETURN(values[value], co_await Fetch(values[value], context.reservation));
      }
      TD_CO_ASSIGN_OR_RETURN(binding, context.plans.Bind(plan, index, values));
    }
    TD_CO_RETURN_IF_ERROR(context.device.kernels().Check(*binding));
    TD_CO_RETURN_IF_ERROR(
        context.reservation.Ensure(HostBytes(plan, index, *binding, context.on_host)));

    const auto submit = [&](Device::JobDone done) {
      context.device.Submit(MakeJob(plan, index, values, std::move(binding), context.cancellation),
                            std::move(done));
    };
    JobResult result = co_await Await<JobResult>(submit);
    context.timing.queue += result.timing.queue;
    context.timing.compute += result.timing.compute;
    context.timing.transfer += result.timing.transfer;
    if (!result.status.ok()) co_return std::move(result.status);

    for (const Tensor& output : result.outputs) {
      // Any other buffer is an input's, which has its charge and which others may be reading.
      const auto shares = [&](int value) { return values[value].buffer == output.buffer; };
      Buffer& buffer = *output.buffer;
      if (buffer.writable()) buffer.set_writable(false);
      if (output.on_host() && !buffer.charged() && std::ranges::none_of(segment.inputs, shares)) {
        buffer.set_charge(context.reservation.Split(buffer.size()));
      }
    }
    if (index + 1 == plan.segments.size()) co_return std::move(result.outputs);
    for (size_t i = 0; i < segment.outputs.size(); ++i) {
      values[segment.outputs[i]] = std::move(result.outputs[i]);
    }
  }
}

}  // namespace tensord
