#include "server/schedule/joined_run.h"

#include <cstring>

namespace tensord {
namespace {

// A copy of more than this would hold up a thread of gRPC's or of a GPU's.
constexpr size_t kLongJoin = size_t{512} << 10;

void Concatenate(absl::Span<const JoinedPart> parts, int input, const Tensor& into) {
  std::byte* next = into.data();
  for (const JoinedPart& part : parts) {
    const Tensor& rows = part.values[input];
    std::memcpy(next, rows.data(), rows.bytes());
    next += rows.bytes();
  }
  // Unlike zeros, a real row cannot be an input that the plan refuses.
  const size_t row_bytes = into.bytes() / into.shape[0];
  for (const std::byte* end = into.data() + into.bytes(); next != end; next += row_bytes) {
    std::memcpy(next, next - row_bytes, row_bytes);
  }
}

}  // namespace

Task<absl::StatusOr<Tensors>> ExecuteJoined(const Scheduler::Parts& server, const Plan& plan,
                                            const Target& target,
                                            absl::Span<const JoinedPart> parts, int64_t rows,
                                            const Cancellation& cancellation,
                                            JoinedReport& report) {
  const bool on_host = target.gpu == nullptr;
  const auto& inputs = parts[0].joinable.inputs;
  Values values = parts[0].values;
  size_t bytes = 0;
  for (const int input : inputs) {
    Tensor& joined = values[input];
    joined.buffer = nullptr;
    joined.shape[0] = rows;
    bytes = SaturatingAdd(bytes, joined.bytes());
  }
  if (!on_host && (plan.slow_to_bind() || bytes > kLongJoin)) co_await MoveTo(server.workers);

  std::shared_ptr<const Binding> first;
  const auto is_readable = [&](int value) { return values[value].on_host(); };
  if (std::ranges::all_of(plan.segments[0].host_inputs, is_readable)) {
    auto bound = server.plans.Bind(plan, 0, values);
    report.refuses_size = absl::IsInvalidArgument(bound.status());
    TD_CO_ASSIGN_OR_RETURN(first, std::move(bound));
    TD_CO_RETURN_IF_ERROR(target.device->kernels().Check(*first));
    bytes = SaturatingAdd(bytes, target.device->HostScratchBytes(*first));
    bytes = SaturatingAdd(bytes, HostBytes(plan, 0, *first, on_host));
  }
  TD_CO_ASSIGN_OR_RETURN(Reservation reservation, server.admission.TryAdmit(bytes));
  for (const int input : inputs) {
    TD_CO_RETURN_IF_ERROR(AllocateCharged(values[input], reservation));
    Concatenate(parts, input, values[input]);
    values[input].buffer->set_writable(true);
  }
  const ExecutionContext context{.plans = server.plans,
                                 .device = *target.device,
                                 .on_host = on_host,
                                 .cancellation = cancellation,
                                 .reservation = reservation,
                                 .timing = report.timing,
                                 .workers = &server.workers};
  co_return co_await Execute(plan, values, std::move(first), context);
}

Tensors RowsOf(const Tensors& joined, int64_t first, int64_t count) {
  Tensors rows = joined;
  for (Tensor& tensor : rows) {
    tensor.offset += tensor.bytes() / tensor.shape[0] * first;
    tensor.shape[0] = count;
  }
  return rows;
}

}  // namespace tensord
