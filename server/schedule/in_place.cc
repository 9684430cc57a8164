#include "server/schedule/in_place.h"

#include <algorithm>

#include "kernels/graph/primitives/movement.h"
#include "kernels/runtime/execution.h"
#include "server/store/backing.h"

namespace tensord {
namespace {

// A smaller table is copied in less time than its readers could be waited for.
constexpr size_t kSmallestTable = size_t{256} << 10;
// Readers are held back for about as long as a copy would take, within a limit.
constexpr double kCopyBytesPerSecond = 2e9;
constexpr absl::Duration kBriefWait = absl::Milliseconds(100);
// When there is no room for a copy, the only other way out is to fail.
constexpr absl::Duration kLongWait = absl::Seconds(2);

ExecutionContext Under(const Cancellation& cancellation, const ExecutionContext& context) {
  return {.plans = context.plans,
          .device = context.device,
          .on_host = context.on_host,
          .cancellation = cancellation,
          .reservation = context.reservation,
          .timing = context.timing,
          .explanation = context.explanation};
}

}  // namespace

bool InPlaceUpdate::Find(const Plan& plan, const Binding& last, const RunInputs& inputs) {
  const std::vector<int>& values = plan.segments.back().inputs;
  // Once a run is on disk it must not fail, and only a durable table can be sure of its update.
  durable_ = spec_.durable || parts_.store.AnyDurable(scope_, spec_.store_as) ||
             parts_.store.AnyDurable(scope_, spec_.release);
  std::vector<int> outputs;
  for (int i = 0; i < std::min(std::ssize(spec_.store_as), std::ssize(last.outputs)); ++i) {
    const int slot = last.slots[last.outputs[i].slot].reuses_input;
    const Store::Lookup* ref = slot >= 0 ? inputs.RefAt(values[slot]) : nullptr;
    if (ref == nullptr || ref->name != spec_.store_as[i]) continue;
    const Tensor& table = ref->found->tensor();
    if (table.bytes() < kSmallestTable || table.buffer->mapped()) continue;
    if (durable_ && !parts_.store.AnyDurable(scope_, {ref->name})) continue;
    // A log cannot change what the header of its table's file says.
    const View& result = last.outputs[i];
    if (durable_ && (result.shape != table.shape || result.dtype != table.dtype)) continue;
    if (outputs.empty()) home_ = table.buffer->device();
    if (table.buffer->device() == home_) outputs.push_back(i);
  }
  split_ = SplitOffWrites(last, outputs);
  return found();
}

void InPlaceUpdate::TakeOperands(Tensors& outputs) {
  const auto count = split_->in_place->num_inputs - std::ssize(split_->tables);
  operands_.assign(outputs.end() - count, outputs.end());
  outputs.erase(outputs.end() - count, outputs.end());
}

Store::Write& InPlaceUpdate::WriteOf(int output) const {
  return *std::ranges::find(writes_, spec_.store_as[output], &Store::Write::name);
}

Task<absl::Status> InPlaceUpdate::WriteAndCommit(absl::Span<Store::Write> writes,
                                                 const ExecutionContext& context) {
  writes_ = writes;
  return durable_ ? LogAndApply(context) : Apply(context);
}

// Readers go on while the disk is waited for, and see nothing that a crash could take back.
Task<absl::Status> InPlaceUpdate::LogAndApply(const ExecutionContext& context) {
  const Binding& scatters = *split_->in_place;
  std::vector<std::vector<RowUpdate>> rows(split_->tables.size());
  const auto operand = [&](const View& view) {
    Tensor tensor = operands_[view.slot - rows.size()];
    tensor.dtype = view.dtype;
    tensor.shape = view.shape;
    return tensor;
  };
  for (const Step& step : scatters.steps) {
    const View& table = step.outputs[0];
    rows[table.slot - scatters.num_inputs].push_back(
        {.combine = step.primitive.As<tensord::Scatter>()->combine,
         .offset = table.byte_offset(),
         .size = table.shape[1],
         .indices = operand(step.inputs[tensord::Scatter::kIndices]),
         .updates = operand(step.inputs[tensord::Scatter::kUpdates])});
  }
  for (size_t i = 0; i < rows.size(); ++i) WriteOf(split_->tables[i]).rows = rows[i];
  Store::Hold promise(parts_.store);
  TD_CO_RETURN_IF_ERROR(co_await SaveToDisk(parts_.store, promise, scope_, writes_, spec_.release,
                                            context.cancellation, context.reservation));
  const Cancellation never;
  const ExecutionContext unstoppable = Under(never, context);
  const absl::Status applied = co_await Apply(unstoppable);
  if (applied.ok()) co_return applied;
  // The disk has the new tables, so their next reader gets them from there.
  for (const int output : split_->tables) {
    WriteOf(output).tensor.buffer = std::make_shared<Placeholder>(home_);
    WriteOf(output).unread = true;
  }
  co_return parts_.store.Commit(scope_, writes_, spec_.release, &promise).status();
}

Task<absl::Status> InPlaceUpdate::Apply(const ExecutionContext& context) {
  const absl::Duration copy_time =
      absl::Seconds(static_cast<double>(split_->table_bytes) / kCopyBytesPerSecond);
  TD_CO_ASSIGN_OR_RETURN(bool written,
                         co_await Overwrite(std::min(copy_time, kBriefWait), context));
  if (written) co_return absl::OkStatus();
  absl::Status status = co_await Copy(context);
  if (IsDeviceFull(status) && parts_.store.DropReplicas(home_)) status = co_await Copy(context);
  if (status.ok()) co_return parts_.store.Commit(scope_, writes_, spec_.release).status();
  if (!absl::IsResourceExhausted(status) && !absl::IsUnavailable(status)) co_return status;
  TD_CO_ASSIGN_OR_RETURN(written, co_await Overwrite(kLongWait, context));
  if (written) co_return absl::OkStatus();
  co_return Within(absl::StrCat(Quote(spec_.store_as[split_->tables[0]]),
                                " must be copied to be updated, since a slow reader or another "
                                "name shares its memory"),
                   status);
}

Task<absl::StatusOr<bool>> InPlaceUpdate::Overwrite(absl::Duration patience,
                                                    const ExecutionContext& context) {
  std::optional<Store::Hold> hold(parts_.store);
  TD_CO_RETURN_IF_ERROR(hold->Take(scope_, writes_, spec_.release));
  const auto unshared = [&] {
    return std::ranges::all_of(
        split_->tables, [&](int output) { return hold->Unshared(*WriteOf(output).tensor.buffer); });
  };
  bool alone = unshared();
  const bool waits = !alone;
  if (waits) {
    const absl::Time start = absl::Now();
    const auto over = [&] { return (alone = unshared()) || context.cancellation.stopped(); };
    const auto watch = [&](auto done) { watcher_.Await(over, patience, std::move(done)); };
    co_await Await<bool>(watch);
    context.timing.queue += absl::Now() - start;
  }

  absl::Status status = context.cancellation.status();
  if (status.ok() && alone) {
    const Cancellation never;
    const ExecutionContext unstoppable = Under(never, context);
    for (const int output : split_->tables) WriteOf(output).tensor.buffer->set_writable(true);
    // If this fails, it is for lack of memory, which a device finds before it writes.
    status = co_await Scatter(split_->in_place, unstoppable);
    for (const int output : split_->tables) WriteOf(output).tensor.buffer->set_writable(false);
    if (status.ok()) status = parts_.store.Commit(scope_, writes_, spec_.release, &*hold).status();
  }
  hold.reset();
  // Only now, so that the readers do not wait for a turn in the pool as well.
  if (waits) co_await MoveTo(parts_.workers);
  TD_CO_RETURN_IF_ERROR(status);
  co_return alone;
}

Task<absl::Status> InPlaceUpdate::Copy(const ExecutionContext& context) {
  TD_CO_RETURN_IF_ERROR(co_await Scatter(split_->copying, context));
  co_return context.cancellation.status();
}

Task<absl::Status> InPlaceUpdate::Scatter(std::shared_ptr<const Binding> binding,
                                          const ExecutionContext& context) {
  Job job{.binding = std::move(binding)};
  for (const int output : split_->tables) job.inputs.push_back(WriteOf(output).tensor);
  job.inputs.insert(job.inputs.end(), operands_.begin(), operands_.end());
  job.to_host.assign(split_->tables.size(), false);
  Execution execution(context);
  TD_CO_ASSIGN_OR_RETURN(Tensors tables, co_await execution.RunJob(std::move(job)));
  // For a table that was overwritten this has nothing to do, and so cannot fail.
  for (const Tensor& table : tables) {
    TD_CO_RETURN_IF_ERROR(parts_.admission.MakeResident(*table.buffer));
  }
  for (size_t i = 0; i < tables.size(); ++i) WriteOf(split_->tables[i]).tensor = tables[i];
  co_return absl::OkStatus();
}

}  // namespace tensord
