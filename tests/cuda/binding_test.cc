// The CUDA device with the shapes of binding that graphs give.
#include <numeric>

#include "kernels/graph/primitives/map.h"
#include "tests/cuda/device_fixture.h"

namespace tensord::testing {
namespace {

using ::testing::Each;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Bindings = CudaDevice;

Step Add(const View& x, const View& y, const View& sum) {
  Map map;
  const int first = map.Add(MapInstruction::Input(DType::kInt32, 0));
  const int second = map.Add(MapInstruction::Input(DType::kInt32, 1));
  map.Add(MapInstruction::Apply(MapOp::kAdd, DType::kInt32, first, second));
  return {map, {x, y}, {sum}};
}

Step Positions(const View& out) {
  Map map;
  map.Add(MapInstruction::Convert(DType::kInt32, map.Add(MapInstruction::Position())));
  return {map, {}, {out}};
}

JobResult RunBinding(Device& device, const Binding& binding, Tensors inputs, bool to_host = true) {
  Job job = {std::make_shared<Binding>(binding), std::move(inputs)};
  job.to_host.assign(binding.outputs.size(), to_host);
  return Start(device, std::move(job)).get();
}

TEST_F(Bindings, StepsAreTimedOnlyIfAsked) {
  Accelerator& device = Open();
  for (const size_t count : {kMapped, kStaged}) {
    Job job = AddJob(HostTensor(Ints(count)), 5);
    for (int i = 0; i < 5; ++i) EXPECT_THAT(Start(device, job).get().step_seconds, IsEmpty());
    job.time_steps = true;
    const JobResult result = Start(device, job).get();
    EXPECT_OK(Compare(result, Ints(count, 5)));
    EXPECT_EQ(result.step_seconds.size(), 5);
    EXPECT_THAT(result.step_seconds, Each(Gt(0)));
  }
}

TEST_F(Bindings, StepsNeedNeitherInputsNorOutputs) {
  Accelerator& device = Open();
  const View y = IntView(0, {4});
  Binding binding = {.slots = {{y.bytes()}}, .steps = {Positions(y)}, .outputs = {y}};
  EXPECT_OK(Compare(RunBinding(device, binding, {}), {0, 1, 2, 3}));
  binding.steps.push_back(
      {CheckRange{.highest = 2}, {y}, {}, "check", {{.name = "y", .shape = {4}, .rule = "no"}}});
  binding.outputs.clear();
  EXPECT_THAT(RunBinding(device, binding, {}).status.ToString(), HasSubstr("y[3] is 3"));
  EXPECT_OK(RunBinding(device, {}, {}).status);
}

TEST_F(Bindings, SmallInputsGoUpInOneCopy) {
  constexpr int kInputs = 2000;
  tuning.bulk_mailbox_bytes = 512 << 10;
  Accelerator& device = Open();
  const Ints values = SeededInts(kInputs, 1);
  const Tensor all = HostTensor(values);
  const View sum = IntView(kInputs, {1});
  Binding binding = {.num_inputs = kInputs, .steps = {Positions(sum)}, .outputs = {sum}};
  binding.slots.assign(kInputs + 1, {sizeof(int32_t)});
  Tensors inputs;
  for (int i = 0; i < kInputs; ++i) {
    inputs.push_back({DType::kInt32, {1}, all.buffer, i * sizeof(int32_t)});
    binding.steps.push_back(Add(sum, IntView(i, {1}), sum));
  }
  const auto total =
      static_cast<int32_t>(std::accumulate(values.begin(), values.end(), int64_t{0}));
  EXPECT_OK(Compare(RunBinding(device, binding, inputs), {total}));
  EXPECT_EQ(runtime->counts().copies, 2);  // And one down.
}

TEST_F(Bindings, AHostInputThatIsReadOftenIsCopiedFirst) {
  Accelerator& device = Open();
  const Ints row = SeededInts(kMapped, 1);
  const auto copies = [&](int64_t rows, size_t work_bytes) {
    const View y = IntView(1, {rows, kMapped});
    const View x = {0, DType::kInt32, y.shape, {0, 1}};
    Binding binding = {.num_inputs = 1,
                       .slots = {{4 * kMapped}, {y.bytes()}},
                       .steps = {Add(x, x, y)},
                       .outputs = {y}};
    binding.steps[0].work_bytes = work_bytes;
    Ints doubled;
    for (int64_t i = 0; i < y.size(); ++i) doubled.push_back(2 * row[i % kMapped]);
    const int before = runtime->counts().copies;
    EXPECT_OK(Compare(RunBinding(device, binding, {HostTensor(row)}), doubled));
    return runtime->counts().copies - before;
  };
  EXPECT_EQ(copies(1, 12 * kMapped), 0);
  EXPECT_EQ(copies(10, 0), 1);
  EXPECT_EQ(copies(1, 400 * kMapped), 1);
}

TEST_F(Bindings, AnInputWithAnOffsetIsOverwrittenWhereItLies) {
  Accelerator& device = Open();
  const Tensor whole = Resident(device, HostTensor({1, 2, 3, 4, 5})).value();
  whole.buffer->set_writable(true);
  const Tensor middle = {DType::kInt32, {3}, whole.buffer, sizeof(int32_t)};
  const JobResult result = Start(device, AddJob(middle, 2, false)).get();
  EXPECT_OK(Compare(result, {4, 5, 6}));
  EXPECT_EQ(result.outputs.at(0).data(), middle.data());
  EXPECT_OK(Compare(whole, {1, 4, 5, 6, 5}));
}

}  // namespace
}  // namespace tensord::testing
