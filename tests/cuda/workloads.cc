#include "tests/cuda/workloads.h"

#include <algorithm>
#include <cstring>

#include "kernels/graph/primitives/map.h"
#include "kernels/graph/primitives/rows.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord::testing {
namespace {

template <typename Result>
absl::AnyInvocable<void(Result) &&> Fulfil(std::future<Result>& future) {
  std::promise<Result> promise;
  future = promise.get_future();
  return [promise = std::move(promise)](Result result) mutable {
    promise.set_value(std::move(result));
  };
}

Map AddOne() {
  Map add;
  const int value = add.Add(MapInstruction::Input(DType::kInt32, 0));
  const int one = add.Add(MapInstruction::Immediate(DType::kInt32, 1));
  add.Add(MapInstruction::Apply(MapOp::kAdd, DType::kInt32, value, one));
  return add;
}

}  // namespace

std::future<JobResult> Start(Device& device, Job job) {
  std::future<JobResult> future;
  device.Submit(std::move(job), Fulfil(future));
  return future;
}

PendingBuffer StartImport(Accelerator& device, BufferPtr source) {
  PendingBuffer future;
  device.Import(std::move(source), Fulfil(future));
  return future;
}

PendingBuffer StartDownload(Accelerator& device, BufferPtr source, size_t offset, size_t bytes) {
  PendingBuffer future;
  device.Download(std::move(source), offset, bytes, Fulfil(future));
  return future;
}

PendingBuffer StartFinish(Accelerator& device, BufferPtr buffer) {
  PendingBuffer future;
  device.FinishWrites(std::move(buffer), Fulfil(future));
  return future;
}

absl::StatusOr<BufferPtr> WriteInPieces(Accelerator& device, const Buffer& source, size_t piece) {
  TD_ASSIGN_OR_RETURN(BufferPtr buffer, device.Allocate(source.size()));
  for (size_t at = 0; at < source.size(); at += piece) {
    TD_RETURN_IF_ERROR(
        device.Write(buffer, at, {source.data() + at, std::min(piece, source.size() - at)}));
  }
  return StartFinish(device, std::move(buffer)).get();
}

Ints SeededInts(size_t count, uint32_t seed) {
  Ints values(count);
  uint32_t state = seed * 0x9e3779b9U;
  for (int32_t& value : values) {
    state = state * 1664525U + 1013904223U;
    value = static_cast<int32_t>(state >> 2);
  }
  return values;
}

Ints Plus(Ints values, int32_t amount) {
  for (int32_t& value : values) value += amount;
  return values;
}

Tensor HostTensor(const Ints& values, Shape shape) {
  if (shape.empty()) shape = {std::ssize(values)};
  Tensor tensor = {DType::kInt32, std::move(shape), AllocateHost(values.size() * 4).value()};
  std::ranges::copy(values, reinterpret_cast<int32_t*>(tensor.data()));
  return tensor;
}

absl::StatusOr<Tensor> Resident(Accelerator& device, Tensor tensor) {
  TD_ASSIGN_OR_RETURN(tensor.buffer, StartImport(device, tensor.buffer).get());
  return tensor;
}

absl::StatusOr<Ints> Read(const Tensor& tensor) {
  const std::byte* data = tensor.data();
  BufferPtr copy;
  if (!tensor.on_host()) {
    TD_ASSIGN_OR_RETURN(
        copy, StartDownload(*tensor.buffer->device(), tensor.buffer, tensor.offset, tensor.bytes())
                  .get());
    data = copy->data();
  }
  const auto* first = reinterpret_cast<const int32_t*>(data);
  return Ints(first, first + tensor.size());
}

absl::Status Compare(const Tensor& tensor, const Ints& expected) {
  TD_ASSIGN_OR_RETURN(const Ints actual, Read(tensor));
  if (actual == expected) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("of ", actual.size(), " elements, where ", expected.size(),
                   " were expected, the first wrong one is number ",
                   std::ranges::mismatch(actual, expected).in1 - actual.begin()));
}

absl::Status Compare(const JobResult& result, const Ints& expected) {
  TD_RETURN_IF_ERROR(result.status);
  return Compare(result.outputs[0], expected);
}

View IntView(int slot, Shape shape, int64_t offset) {
  Shape strides = DenseStrides(shape);
  return {slot, DType::kInt32, std::move(shape), std::move(strides), offset};
}

Job AddJob(Tensor x, int steps, bool to_host) {
  const View y = IntView(1, x.shape);
  Binding binding = {.num_inputs = 1,
                     .slots = {{x.bytes()}, {.bytes = x.bytes(), .reuses_input = 0}},
                     .outputs = {y},
                     .allocated_bytes = x.bytes(),
                     .work_bytes = 2 * x.bytes() * steps};
  const Map add = AddOne();
  for (int i = 0; i < steps; ++i) {
    binding.steps.push_back({add, {i == 0 ? IntView(0, x.shape) : y}, {y}, "add"});
  }
  return {std::make_shared<Binding>(std::move(binding)), {std::move(x)}, {to_host}};
}

Job LookupJob(Tensor w, Tensor ids, bool to_host) {
  const View y = IntView(2, {ids.size(), w.shape[1]});
  Binding binding = {.num_inputs = 2,
                     .slots = {{w.bytes()}, {ids.bytes()}, {y.bytes()}},
                     .steps = {{GatherRows{},
                                {IntView(0, w.shape), IntView(1, ids.shape)},
                                {y},
                                "lookup",
                                {{"w", w.shape}, {"ids", ids.shape}}}},
                     .outputs = {y},
                     .allocated_bytes = y.bytes(),
                     .work_bytes = 2 * y.bytes() + ids.bytes()};
  return {std::make_shared<Binding>(std::move(binding)), {std::move(w), std::move(ids)}, {to_host}};
}

Job ModelJob(Tensor w, Tensor ids, int steps, bool to_host) {
  Job job = LookupJob(std::move(w), std::move(ids), to_host);
  Binding binding = *job.binding;
  View& y = binding.outputs[0];
  binding.slots.resize(5, {y.bytes()});
  binding.allocated_bytes = 3 * y.bytes();
  binding.work_bytes += 2 * y.bytes() * steps;
  for (int i = 1; i <= steps; ++i) {
    const View x = std::exchange(y, IntView(i == steps ? 4 : 2 + i % 2, y.shape));
    binding.steps.push_back({AddOne(), {x}, {y}, "add"});
  }
  job.binding = std::make_shared<Binding>(std::move(binding));
  return job;
}

Ints LookUp(const Ints& w, size_t width, const Ints& ids) {
  Ints rows;
  for (const int32_t id : ids) rows.insert(rows.end(), &w[id * width], &w[id * width] + width);
  return rows;
}

}  // namespace tensord::testing
