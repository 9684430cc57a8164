// Bulk jobs that recur, and are replayed from a recording.
#include "kernels/graph/primitives/contraction.h"
#include "tests/cuda/device_fixture.h"
#include "tests/cuda/map_programs.h"

namespace tensord::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Recordings : public CudaDevice {
 protected:
  static constexpr int kRows = 30, kWidth = 4, kSteps = 20;

  Recordings() {
    fake.gpus = 1;
    tuning.generated_kernels = 0;
  }
  void TearDown() override {
    w = {};
    CudaDevice::TearDown();
  }

  void PutTable(uint32_t seed) {
    table = SeededInts(kRows * kWidth, seed);
    w = Resident(*devices[0], HostTensor(table, {kRows, kWidth})).value();
  }
  // The same binding for the same number of ids.
  Job Model(const Ints& ids, bool to_host = true) {
    Job job = ModelJob(w, HostTensor(ids), kSteps, to_host);
    job.binding = bindings.try_emplace(ids.size(), job.binding).first->second;
    return job;
  }
  // With new ids each time. Returns whether it ran as a graph.
  bool Replays(size_t count = 8) {
    Ints ids = SeededInts(count, ++runs);
    for (int32_t& id : ids) id %= kRows;
    const int before = runtime->counts().graph_launches;
    EXPECT_OK(
        Compare(Start(*devices[0], Model(ids)).get(), Plus(LookUp(table, kWidth, ids), kSteps)));
    return runtime->counts().graph_launches != before;
  }
  bool ComesToReplay(size_t count = 8) {
    Replays(count);
    Replays(count);
    return Replays(count);
  }
  Accelerator& OpenWarm() {
    Accelerator& device = Open(1);
    PutTable(1);
    EXPECT_TRUE(ComesToReplay());
    return device;
  }

  Ints table;
  Tensor w;
  std::map<size_t, std::shared_ptr<const Binding>> bindings;
  uint32_t runs = 0;
};

TEST_F(Recordings, AWarmJobIsOneGraphWithNoAllocationAndNoWorker) {
  Accelerator& device = OpenWarm();
  absl::Notification release;
  workers->Post([&] { release.WaitForNotification(); });
  const FakeRuntime::Counts before = runtime->counts();
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Replays());
  const FakeRuntime::Counts after = runtime->counts();
  EXPECT_EQ(after.launches, before.launches);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.captures, 1);
  w = {};
  EXPECT_OK(CheckDrained(device));
  release.Notify();
  devices.clear();
  workers = nullptr;
}

TEST_F(Recordings, FollowAStagedUpload) {
  Accelerator& device = Open();
  Job job = AddJob(HostTensor(Ints(kStaged)), 4);
  for (uint32_t seed = 0; seed < 5; ++seed) {
    job.inputs = {HostTensor(SeededInts(kStaged, seed))};
    EXPECT_OK(Compare(Start(device, job).get(), Plus(SeededInts(kStaged, seed), 4)));
  }
  EXPECT_EQ(runtime->counts().graph_launches, 3);
}

TEST_F(Recordings, ReplacedWeightsAreReadWhereverTheyLie) {
  OpenWarm();
  const std::byte* first = w.data();
  PutTable(2);
  ASSERT_NE(w.data(), first);
  EXPECT_FALSE(Replays());
  PutTable(3);
  ASSERT_EQ(w.data(), first);
  EXPECT_TRUE(Replays());
}

TEST_F(Recordings, ResultsOnTheGpuAreNotOverwrittenByLaterRuns) {
  Accelerator& device = OpenWarm();
  const int before = runtime->counts().graph_launches;
  JobResult last;
  for (int id = 0; id < 12; ++id) {
    JobResult result = Start(device, Model(Ints(8, id), false)).get();
    EXPECT_OK(Compare(result, Plus(LookUp(table, kWidth, Ints(8, id)), kSteps)));
    if (id != 0) {
      EXPECT_OK(Compare(last, Plus(LookUp(table, kWidth, Ints(8, id - 1)), kSteps)));
    }
    last = std::move(result);
  }
  EXPECT_EQ(runtime->counts().graph_launches - before, 8);  // Two addresses take turns.
}

TEST_F(Recordings, ABadIdIsDescribedAndTheNextReplaySucceeds) {
  Accelerator& device = OpenWarm();
  EXPECT_EQ(Start(device, Model({1, 2, 3, 4, 5, 77, 6, -1})).get().status.message(),
            "lookup: ids[5] is 77, but w has 30 rows (valid: 0 to 29)");
  EXPECT_EQ(runtime->counts().graph_launches, 2);
  EXPECT_TRUE(Replays());
}

TEST_F(Recordings, ACancelledJobIsNotReplayedAndOneInFlightOutlivesTheCache) {
  Accelerator& device = OpenWarm();
  Cancellation cancellation;
  Job job = Model(Ints(8, 2));
  job.cancellation = &cancellation;
  runtime->SetPaused(true);
  std::future<JobResult> in_flight = Start(device, job);
  cancellation.Cancel();
  device.Trim();
  runtime->SetPaused(false);
  EXPECT_OK(Compare(in_flight.get(), Plus(LookUp(table, kWidth, Ints(8, 2)), kSteps)));
  EXPECT_TRUE(ComesToReplay());
  const int before = runtime->counts().graph_launches;
  EXPECT_TRUE(absl::IsCancelled(Start(device, job).get().status));
  EXPECT_EQ(runtime->counts().graph_launches, before);
}

TEST_F(Recordings, ANewBindingAtTheAddressOfAnOldOneIsNotTakenForIt) {
  Accelerator& device = Open();
  PutTable(1);
  Binding place;
  for (const int steps : {kSteps, kSteps + 1}) {
    Job job = ModelJob(w, HostTensor({3}), steps);
    place = *job.binding;
    job.binding = std::shared_ptr<const Binding>(&place, [](const Binding*) {});
    for (int i = 0; i < 4; ++i) {
      EXPECT_OK(Compare(Start(device, job).get(), Plus(LookUp(table, kWidth, {3}), steps)));
    }
  }
  EXPECT_EQ(runtime->counts().captures, 2);
}

TEST_F(Recordings, AreBoundedAndIdleOnesMakeRoom) {
  tuning.recorded_launches = 2 * (kSteps + 1);
  Accelerator& device = OpenWarm();
  EXPECT_TRUE(ComesToReplay(7));
  EXPECT_FALSE(ComesToReplay(6));
  EXPECT_EQ(runtime->counts().captures, 2);
  device.Trim();
  EXPECT_TRUE(ComesToReplay(6));
}

TEST_F(Recordings, GiveTheirMemoryUpToTensors) {
  options.max_memory = 1 << 20;
  Accelerator& device = OpenWarm();
  const int handles = runtime->counts().handles;
  std::vector<BufferPtr> crowd;
  for (const size_t kib : {512, 256, 128, 64}) crowd.push_back(device.Allocate(kib << 10).value());
  EXPECT_EQ(runtime->counts().handles, handles - 1);
  EXPECT_FALSE(ComesToReplay());
  crowd.clear();
  device.Trim();
  EXPECT_TRUE(ComesToReplay());
}

TEST_F(Recordings, AFailedCaptureCostsOneWarningAndIsNotRepeated) {
  fake.failed_captures = true;
  Open();
  PutTable(1);
  for (const size_t count : {8, 8, 7}) EXPECT_FALSE(ComesToReplay(count));
  EXPECT_EQ(runtime->counts().captures, 2);
  EXPECT_THAT(warnings.Take(), ElementsAre(HasSubstr("the capture was invalidated")));
}

TEST_F(Recordings, AGeneratedKernelThatArrivesLaterTakesTheInterpretersPlace) {
  absl::Notification compile;
  fake.compile = [&](const std::string& source) -> absl::StatusOr<const void*> {
    compile.WaitForNotification();
    return EmulatedMapKernel(source);
  };
  tuning.generated_kernels = 8;
  Accelerator& device = Open();
  const KernelCase::Data data = LayoutCases()[2].make();
  auto binding = std::make_shared<Binding>(*data.binding);
  binding->steps.assign(kSteps, data.binding->steps[0]);
  Job job = {binding};
  job.to_host.assign(binding->outputs.size(), true);
  for (int i = 0; i < binding->num_inputs; ++i) {
    job.inputs.push_back(HostTensor(Ints(data.slots[i].size() / 4 + 1, 1)));
  }
  for (int i = 0; i < 4; ++i) EXPECT_OK(Start(device, job).get().status);
  EXPECT_EQ(runtime->counts().graph_launches, 2);
  compile.Notify();
  while (runtime->counts().captures < 2) ASSERT_TRUE(Start(device, job).get().status.ok());
  const FakeRuntime::Counts before = runtime->counts();
  EXPECT_OK(Start(device, job).get().status);
  EXPECT_EQ(runtime->counts().generated_launches - before.generated_launches, kSteps);
  EXPECT_EQ(runtime->counts().launches, before.launches);
}

TEST_F(Recordings, HoldLibraryCallsAndTheirScratchMemory) {
  fake.libraries = FakeLibraryMode::kRight;
  tuning.library_work_bytes = 0;
  Accelerator& device = Open();
  int seen = 0;
  int replayed = 0;
  for (const KernelCase& kernel_case : KernelCases()) {
    if (kernel_case.large || !kernel_case.name.starts_with(MatrixProduct::kName)) continue;
    if (seen++ % 16 != 0) continue;
    const FakeRuntime::Counts before = runtime->counts();
    EXPECT_OK(CheckCase(kernel_case, ReplayedOn(device)));
    const FakeRuntime::Counts after = runtime->counts();
    if (after.library_calls == before.library_calls) continue;
    EXPECT_GT(after.graph_launches, before.graph_launches + 1) << kernel_case.name;
    ++replayed;
  }
  EXPECT_GT(replayed, 1);
  EXPECT_THAT(warnings.Take(), IsEmpty());
}

}  // namespace
}  // namespace tensord::testing
