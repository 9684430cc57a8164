#include "kernels/runtime/stack.h"

#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/primitives/copy.h"

namespace tensord {
namespace {

constexpr size_t kBlockItems = 512;

using Arrangement = absl::FunctionRef<View(Builder&, const Views&)>;

absl::StatusOr<Job> MakeJob(const Tensors& inputs, Arrangement arrange) {
  Builder b;
  Views views;
  for (const Tensor& input : inputs) views.push_back(b.AddInput(input.dtype, input.shape));
  b.set_origin("joining the turns of a loop");
  const View y = arrange(b, views);
  TD_ASSIGN_OR_RETURN(Binding binding, std::move(b).Finish({y}, {true}));
  return Job{.binding = std::make_shared<const Binding>(std::move(binding)),
             .inputs = inputs,
             .to_host = {false}};
}

Task<absl::StatusOr<Tensor>> Run(Execution& execution, absl::StatusOr<Job> job) {
  if (!job.ok()) co_return job.status();
  TD_CO_ASSIGN_OR_RETURN(Tensors outputs, co_await execution.RunJob(*std::move(job)));
  co_return std::move(outputs[0]);
}

}  // namespace

Task<absl::StatusOr<Tensor>> Rearranged(Execution& execution, Tensor x, int from, int to) {
  if (from == to && x.bytes() == x.buffer->size()) co_return x;
  const auto arrange = [&](Builder& b, const Views& views) {
    const View moved = MoveAxis(views[0], from, to);
    return b.Emit(StridedCopy{}, {moved}, moved.dtype, moved.shape);
  };
  const Tensors inputs = {x};
  co_return co_await Run(execution, MakeJob(inputs, arrange));
}

Task<absl::Status> Stack::Push(Execution& execution, Tensor item) {
  if (count_ == 0) first_ = {.dtype = item.dtype, .shape = item.shape};
  if (item.dtype != first_.dtype || item.shape != first_.shape) {
    co_return Invalid("it is ", item.dtype, FormatDims(item.shape), " at turn ", count_,
                      ", but was ", first_.dtype, FormatDims(first_.shape),
                      " before; what is stacked must keep its dtype and shape");
  }
  ++count_;
  items_.push_back(std::move(item));
  if (items_.size() < kBlockItems) co_return absl::OkStatus();
  co_return co_await Pack(execution);
}

Task<absl::Status> Stack::Pack(Execution& execution) {
  const auto join = [](Builder& b, Views views) {
    for (View& view : views) view = Unsqueeze(b, view, 0);
    return Concat(b, views, 0);
  };
  TD_CO_ASSIGN_OR_RETURN(Tensor block, co_await Run(execution, MakeJob(items_, join)));
  blocks_.push_back(std::move(block));
  items_.clear();
  co_return absl::OkStatus();
}

Task<absl::StatusOr<Tensor>> Stack::Finish(Execution& execution, int64_t axis, bool reversed,
                                           Tensor like) {
  if (count_ == 0) first_ = std::move(like);
  const auto rank = std::ssize(first_.shape) + 1;
  if (axis < -rank || axis >= rank) {
    co_return Invalid("its axis is ", axis, ", but it has rank ", rank, " (valid: ", -rank, " to ",
                      rank - 1, ")");
  }
  if (!items_.empty()) TD_CO_RETURN_IF_ERROR(co_await Pack(execution));
  const auto join = [&](Builder& b, const Views& blocks) {
    Shape none = first_.shape;
    none.insert(none.begin(), 0);
    View all = blocks.empty() ? b.NewValue(first_.dtype, none) : Concat(b, blocks, 0);
    if (reversed) all = Flip(b, all, 0);
    return MoveAxis(all, 0, static_cast<int>(axis < 0 ? axis + rank : axis));
  };
  TD_CO_ASSIGN_OR_RETURN(Tensor all, co_await Run(execution, MakeJob(blocks_, join)));
  blocks_.clear();
  // A lone item may be a slice of something larger.
  co_return co_await Rearranged(execution, std::move(all), 0, 0);
}

}  // namespace tensord
