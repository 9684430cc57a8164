#include <deque>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"
#include "tests/kernels/cases.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kSmall = 8;
constexpr int64_t kLarge = 1 << 20;

// Runs tasks when told to, and pieces in order, on the calling thread.
class ManualWorkers final : public Workers {
 public:
  int size() const override { return 1; }
  void Post(absl::AnyInvocable<void() &&> task) override { tasks.push_back(std::move(task)); }
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> piece) override {
    for (int64_t i = 0; i < count; ++i) {
      piece(i);
      after_piece();
    }
  }

  void RunTasks() {
    for (; !tasks.empty(); tasks.pop_front()) std::move(tasks.front())();
  }

  std::deque<absl::AnyInvocable<void() &&>> tasks;
  std::function<void()> after_piece = [] {};
};

View Floats(int slot, int64_t count, int64_t offset = 0) {
  return {.slot = slot, .shape = {count}, .strides = {1}, .offset = offset};
}

float* Elements(const Tensor& tensor) { return reinterpret_cast<float*>(tensor.data()); }

// 0, 1, 2 and so on, a little way into their buffer.
Tensor Counting(int64_t count) {
  Tensor x = {.shape = {count}, .buffer = AllocateHost(4 * count + 12).value(), .offset = 12};
  std::iota(Elements(x), Elements(x) + count, 0.0F);
  return x;
}

// Doubles its input, in place if it may.
Binding Doubling(int64_t count) {
  const size_t bytes = 4 * count;
  return {.num_inputs = 1,
          .slots = {{.bytes = bytes}, {.bytes = bytes, .reuses_input = 0}},
          .steps = {{.primitive = Affine{.scale = 2},
                     .inputs = {Floats(0, count)},
                     .outputs = {Floats(1, count)}}},
          .outputs = {Floats(1, count)},
          .allocated_bytes = bytes,
          .work_bytes = 2 * bytes};
}

Job MakeJob(const Binding& binding, Tensors inputs, const Cancellation* cancellation = nullptr) {
  return {.binding = std::make_shared<Binding>(binding),
          .inputs = std::move(inputs),
          .cancellation = cancellation};
}

class DeviceTest : public ::testing::Test {
 protected:
  void Submit(Job job) {
    result.reset();
    device->Submit(std::move(job), [this](JobResult done) { result = std::move(done); });
  }

  ManualWorkers workers;
  std::unique_ptr<Device> device = OpenDevice(workers);
  std::optional<JobResult> result;
};

TEST_F(DeviceTest, DescribesItself) {
  EXPECT_EQ(device->name(), "cpu");
  EXPECT_TRUE(device->description().ends_with(absl::StrCat(" (", BestMoveLoops().target, ")")));
  Binding binding = Doubling(1);
  EXPECT_TRUE(device->kernels().Check(binding).ok());
  binding.steps[0].inputs[0].dtype = DType::kBool;
  EXPECT_EQ(device->kernels().Check(binding).code(), absl::StatusCode::kUnimplemented);
}

TEST_F(DeviceTest, RunsASmallJobWithinSubmit) {
  const Tensor x = Counting(kSmall);
  Submit(MakeJob(Doubling(kSmall), {x}));
  ASSERT_TRUE(result && result->status.ok());
  EXPECT_EQ(Elements(result->outputs[0])[7], 14);
  EXPECT_EQ(Elements(x)[7], 7);
  EXPECT_EQ(device->stats().busy, result->timing.compute);
}

TEST_F(DeviceTest, QueuesAndCountsALargeJob) {
  Submit(MakeJob(Doubling(kLarge), {Counting(kLarge)}));
  EXPECT_FALSE(result);
  EXPECT_EQ(device->stats().queue_depth, 1);
  EXPECT_EQ(device->stats().queued_work_bytes, 8 * kLarge);
  workers.RunTasks();
  ASSERT_TRUE(result && result->status.ok());
  EXPECT_EQ(Elements(result->outputs[0])[kLarge - 1], 2 * (kLarge - 1));
  EXPECT_GT(result->timing.queue, absl::ZeroDuration());
  EXPECT_GT(result->timing.compute, absl::ZeroDuration());
  EXPECT_EQ(device->stats().queue_depth, 0);
  EXPECT_EQ(device->stats().queued_work_bytes, 0);
}

TEST_F(DeviceTest, OverwritesAWritableInput) {
  const Tensor x = Counting(kSmall);
  x.buffer->set_writable(true);
  Submit(MakeJob(Doubling(kSmall), {x}));
  EXPECT_EQ(result->outputs[0].buffer, x.buffer);
  EXPECT_EQ(result->outputs[0].offset, x.offset);
  EXPECT_EQ(Elements(x)[7], 14);
}

TEST_F(DeviceTest, KeepsAWritableBufferThatIsTwoInputs) {
  Binding binding = Doubling(kSmall);
  binding.num_inputs = 2;
  binding.slots.insert(binding.slots.begin(), binding.slots[0]);
  binding.steps[0].outputs[0].slot = 2;
  binding.outputs = {Floats(2, kSmall), Floats(1, kSmall)};
  const Tensor x = Counting(kSmall);
  x.buffer->set_writable(true);
  Submit(MakeJob(binding, {x, x}));
  EXPECT_EQ(Elements(result->outputs[0])[7], 14);
  EXPECT_EQ(Elements(result->outputs[1])[7], 7);
}

TEST_F(DeviceTest, GivesAViewOfAnInputWithoutCopying) {
  const Tensor x = Counting(kSmall);
  Submit(
      MakeJob({.num_inputs = 2, .slots = {{}, {}}, .outputs = {Floats(1, 3, 5)}}, {Tensor(), x}));
  EXPECT_EQ(result->outputs[0].shape, Shape{3});
  EXPECT_EQ(Elements(result->outputs[0]), Elements(x) + 5);
}

TEST_F(DeviceTest, DropsItsInputsBeforeTheCallback) {
  const Cancellation late(absl::InfinitePast());
  for (const int64_t count : {kSmall, kLarge}) {
    for (const Cancellation* cancellation : {&late, static_cast<const Cancellation*>(nullptr)}) {
      const Tensor x = Counting(count);
      Job job = MakeJob(Doubling(count), {x}, cancellation);
      int64_t holders = 0;
      device->Submit(std::move(job), [&](const JobResult&) { holders = x.buffer.use_count(); });
      workers.RunTasks();
      EXPECT_EQ(holders, 1);
    }
  }
}

TEST_F(DeviceTest, FindsLackOfMemoryBeforeOverwritingAnything) {
  Binding binding = Doubling(kSmall);
  binding.slots.push_back({.bytes = size_t{1} << 60});
  const Tensor x = Counting(kSmall);
  x.buffer->set_writable(true);
  Submit(MakeJob(binding, {x}));
  EXPECT_EQ(result->status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(Elements(x)[7], 7);
}

TEST_F(DeviceTest, DropsAJobThatIsStoppedWhileQueued) {
  Cancellation cancellation;
  const Tensor x = Counting(kLarge);
  x.buffer->set_writable(true);
  Submit(MakeJob(Doubling(kLarge), {x}, &cancellation));
  cancellation.Cancel();
  workers.RunTasks();
  EXPECT_EQ(result->status.code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(Elements(x)[1], 1);
}

TEST_F(DeviceTest, DropsASmallJobPastItsDeadline) {
  const Cancellation late(absl::InfinitePast());
  Submit(MakeJob(Doubling(kSmall), {Counting(kSmall)}, &late));
  EXPECT_EQ(result->status.code(), absl::StatusCode::kDeadlineExceeded);
}

TEST_F(DeviceTest, StopsBetweenPieces) {
  Cancellation cancellation;
  workers.after_piece = [&] { cancellation.Cancel(); };
  const Tensor x = Counting(kLarge);
  x.buffer->set_writable(true);
  Submit(MakeJob(Doubling(kLarge), {x}, &cancellation));
  workers.RunTasks();
  EXPECT_EQ(result->status.code(), absl::StatusCode::kCancelled);
  EXPECT_TRUE(result->outputs.empty());
  EXPECT_EQ(Elements(x)[1], 2);
  EXPECT_EQ(Elements(x)[kLarge / 2], kLarge / 2);
}

// Among them those whose bad ids lie in the pieces that the check then leaves out.
TEST_F(DeviceTest, EveryLargeCaseStopsSafelyAfterItsFirstPiece) {
  int stopped = 0;
  for (const testing::KernelCase& kernel_case : testing::KernelCases()) {
    if (!kernel_case.large || kernel_case.name.ends_with("aligned")) continue;
    testing::KernelCase::Data data = kernel_case.make();
    std::vector<std::byte*> slots;
    slots.reserve(data.slots.size());
    for (std::vector<std::byte>& slot : data.slots) slots.push_back(slot.data());
    Cancellation cancellation;
    workers.after_piece = [&] { cancellation.Cancel(); };
    const Context context = {.slots = slots, .workers = &workers, .cancellation = &cancellation};
    const absl::Status status = RunSteps(context, *data.binding);
    // Some are large only for an emulated GPU, and are one piece here.
    if (!cancellation.stopped()) continue;
    ++stopped;
    EXPECT_EQ(status.code(), absl::StatusCode::kCancelled) << kernel_case.name;
  }
  EXPECT_GT(stopped, 30);
}

TEST_F(DeviceTest, AChainOfCallbacksDoesNotGrowTheStack) {
  const Job job = MakeJob(Doubling(kSmall), {Counting(kSmall)});
  int left = 1000;
  int depth = 0;
  int deepest = 0;
  std::function<void()> next = [&] {
    deepest = std::max(deepest, ++depth);
    if (--left > 0) device->Submit(job, [&](const JobResult&) { next(); });
    --depth;
  };
  next();
  workers.RunTasks();
  EXPECT_EQ(left, 0);
  EXPECT_LT(deepest, 50);
}

TEST(DeviceOnThePoolTest, ItsDestructorWaitsForJobs) {
  const auto pool = StartWorkers(3);
  std::atomic<int> right = 0;
  const Job job = MakeJob(Doubling(kLarge), {Counting(kLarge)});
  auto device = OpenDevice(*pool);
  for (int i = 0; i < 12; ++i) {
    device->Submit(job, [&](const JobResult& result) {
      if (Elements(result.outputs[0])[kLarge - 1] == 2 * (kLarge - 1)) ++right;
    });
  }
  device.reset();
  EXPECT_EQ(right, 12);
}

}  // namespace
}  // namespace tensord::cpu
