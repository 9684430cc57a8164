// Jobs, memory, copies and failures on the CUDA device.
#include <thread>

#include "tests/cuda/device_fixture.h"

namespace tensord::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename Result>
bool Ready(const std::future<Result>& future) {
  return future.wait_for(std::chrono::milliseconds(20)) == std::future_status::ready;
}

TEST_F(CudaDevice, SaysWhyThereIsNone) {
  fake.gpus = 0;
  EXPECT_EQ(TryOpen(), absl::FailedPreconditionError("no GPU is emulated"));
  fake.gpus = 2;
  options.ordinals = {2};
  EXPECT_THAT(TryOpen().ToString(), HasSubstr("there is no cuda:2"));
}

TEST_F(CudaDevice, LeavesOutAGpuThatCannotRunTheKernelsUnlessItIsNamed) {
  fake.unsupported_gpu = 0;
  options.ordinals = {0, 1};
  EXPECT_THAT(TryOpen().ToString(), HasSubstr("cuda:0: this build cannot run on emulated GPU"));
  options.ordinals = {};
  EXPECT_EQ(Open().name(), "cuda:1");
  EXPECT_EQ(devices.size(), 1);
}

TEST_F(CudaDevice, PassesTheTableOfCases) { EXPECT_OK(CheckCaseTable(Open(), 3, false)); }

TEST_F(CudaDevice, ATinyJobIsOneLaunchWithNoCopyAndNoAllocation) {
  Accelerator& device = Open();
  const Ints table = SeededInts(40, 1);
  const Tensor w = Resident(device, HostTensor(table, {10, 4})).value();
  const FakeRuntime::Counts before = runtime->counts();
  EXPECT_OK(
      Compare(Start(device, LookupJob(w, HostTensor({7, 2}))).get(), LookUp(table, 4, {7, 2})));
  const FakeRuntime::Counts after = runtime->counts();
  EXPECT_EQ(after.launches - before.launches, 1);
  EXPECT_EQ(after.copies, before.copies);
  EXPECT_EQ(after.allocations, before.allocations);
}

TEST_F(CudaDevice, RepeatedKernelsReplayAsAGraphWithFreshPointersAndSizes) {
  Accelerator& device = Open();
  std::vector<JobResult> results(12);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = Start(device, AddJob(HostTensor(SeededInts(20 + i, i)), 8, false)).get();
  }
  EXPECT_GE(runtime->counts().graph_launches, 8);
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_OK(Compare(results[i], Plus(SeededInts(20 + i, i), 8)));
  }
}

TEST_F(CudaDevice, OverwritesOnlyAWritableInput) {
  Accelerator& device = Open();
  const Ints values = SeededInts(kMailed, 1);
  const Tensor x = Resident(device, HostTensor(values)).value();
  EXPECT_NE(Start(device, AddJob(x, 1, false)).get().outputs.at(0).buffer, x.buffer);
  EXPECT_OK(Compare(x, values));
  x.buffer->set_writable(true);
  EXPECT_EQ(Start(device, AddJob(x, 1, false)).get().outputs.at(0).buffer, x.buffer);
  EXPECT_OK(Compare(x, Plus(values, 1)));
}

TEST_F(CudaDevice, ViewsOfInputsMoveOnlyTheBytesThatAreWanted) {
  Accelerator& device = Open();
  const Ints values = SeededInts(kStaged, 1);
  Tensor host = HostTensor(values);
  Tensor resident = Resident(device, host).value();
  const Tensor unused = Resident(*devices[1], host).value();
  for (Tensor* tensor : {&host, &resident}) *tensor = {DType::kInt32, {1000}, tensor->buffer, 40};
  const Binding binding = {
      .num_inputs = 3,
      .slots = {{4000}, {4000}, {unused.bytes()}},
      .outputs = {IntView(0, {5}, 3), IntView(0, {5}, 9), IntView(1, {5}, 3), IntView(1, {7}, 900),
                  IntView(1, {4}, 905), IntView(1, {2}, 100), IntView(1, {0}, 0)}};
  const DeviceStats before = device.stats();
  const JobResult result = Start(device, {std::make_shared<Binding>(binding),
                                          {host, resident, unused},
                                          {true, false, false, true, true, true, true}})
                               .get();
  ASSERT_EQ(result.status, absl::OkStatus());
  EXPECT_EQ(device.stats().downloaded_bytes - before.downloaded_bytes, (9 + 2) * 4);
  EXPECT_EQ(result.outputs[0].buffer, host.buffer);
  EXPECT_EQ(result.outputs[1].buffer->device(), &device);
  EXPECT_EQ(result.outputs[2].buffer, resident.buffer);
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    const auto first = values.begin() + 10 + binding.outputs[i].offset;
    EXPECT_OK(Compare(result.outputs[i], Ints(first, first + binding.outputs[i].size()))) << i;
  }
}

TEST_F(CudaDevice, RefusesAnInputOnAnotherGpu) {
  Accelerator& device = Open();
  const Tensor x = Resident(*devices[1], HostTensor({1, 2})).value();
  EXPECT_THAT(Start(device, AddJob(x)).get().status.ToString(), HasSubstr("on another GPU"));
}

TEST_F(CudaDevice, ABadIdIsDescribedAndTheNextJobSucceeds) {
  Accelerator& device = Open();
  const Tensor w = Resident(device, HostTensor({1, 2, 3}, {3, 1})).value();
  for (const size_t count : {kMapped, kMailed, kStaged}) {
    Ints ids(count, 2);
    ids[17] = -4;
    ids[40] = 3;
    EXPECT_EQ(Start(device, LookupJob(w, HostTensor(ids))).get().status.message(),
              "lookup: ids[17] is -4, but w has 3 rows (valid: 0 to 2)");
    ExpectWorks(device, count);
  }
}

TEST_F(CudaDevice, SubmitReturnsWhileTheGpuAndTheOnlyWorkerAreStuck) {
  Accelerator& device = Open(1);
  const Ints values = SeededInts(kStaged, 1);
  runtime->SetPaused(true);
  std::vector<std::future<JobResult>> runs(10);
  for (auto& run : runs) run = Start(device, AddJob(HostTensor(values)));
  EXPECT_FALSE(Ready(runs[0]));
  EXPECT_EQ(device.stats().queue_depth, 10);
  EXPECT_EQ(device.stats().queued_work_bytes, 10 * 8 * kStaged);
  runtime->SetPaused(false);
  for (auto& run : runs) EXPECT_OK(Compare(run.get(), Plus(values, 1)));
  EXPECT_GT(device.stats().busy, absl::ZeroDuration());
  EXPECT_EQ(device.stats().uploaded_bytes, 10 * 4 * kStaged);
}

TEST_F(CudaDevice, OtherJobsPassOneWhoseStreamIsHeldUp) {
  fake.hung_copy = 4 * (kMailed + 1);
  Accelerator& device = Open();
  std::future<JobResult> slow = Start(device, AddJob(HostTensor(Ints(kMailed + 1))));
  ExpectWorks(device, kMapped);
  ExpectWorks(device, kMailed);
  EXPECT_FALSE(Ready(slow));
  runtime->EndDelays();
  EXPECT_OK(Compare(slow.get(), Ints(kMailed + 1, 1)));
}

TEST_F(CudaDevice, CancelledJobsKeepTheirMemoryUntilTheStreamPassesAndQueuedOnesNeverRun) {
  Accelerator& device = Open();
  const Tensor x = Resident(device, HostTensor(Ints(256))).value();
  const int launches = runtime->counts().launches;
  Cancellation cancellation;
  runtime->SetPaused(true);
  std::vector<std::future<JobResult>> runs(tuning.quick_seats + 5);
  for (auto& run : runs) {
    Job job = AddJob(x, 1, false);
    job.cancellation = &cancellation;
    run = Start(device, std::move(job));
  }
  cancellation.Cancel();
  EXPECT_FALSE(Ready(runs[0]));
  EXPECT_EQ(device.stats().memory_used_bytes, (1 + tuning.quick_seats) * x.bytes());
  runtime->SetPaused(false);
  for (int i = 0; i < std::ssize(runs); ++i) {
    EXPECT_EQ(absl::IsCancelled(runs[i].get().status), i >= tuning.quick_seats);
  }
  EXPECT_EQ(runtime->counts().launches - launches, tuning.quick_seats);
  EXPECT_EQ(x.buffer.use_count(), 1);
}

TEST_F(CudaDevice, CancellingStopsAnUploadHalfway) {
  Accelerator& device = Open(1);
  Cancellation cancellation;
  Job job = AddJob(HostTensor(Ints(10 * kStaged)));
  job.cancellation = &cancellation;
  runtime->SetPaused(true);
  std::future<JobResult> run = Start(device, std::move(job));
  while (runtime->counts().copies < tuning.staging_chunks) absl::SleepFor(absl::Milliseconds(1));
  cancellation.Cancel();
  runtime->SetPaused(false);
  EXPECT_TRUE(absl::IsCancelled(run.get().status));
  EXPECT_LE(runtime->counts().copies, tuning.staging_chunks + 1);
  EXPECT_OK(CheckDrained(device));
}

TEST_F(CudaDevice, ALongJobStaysCloseToItsStreamSoThatItCanBeCancelled) {
  Accelerator& device = Open();
  const int before = runtime->counts().launches;
  Cancellation cancellation;
  Job job = AddJob(HostTensor(Ints(kMapped)), 5000);
  job.cancellation = &cancellation;
  runtime->SetPaused(true);
  std::future<JobResult> run = Start(device, std::move(job));
  while (runtime->counts().launches - before < 250) absl::SleepFor(absl::Milliseconds(1));
  EXPECT_FALSE(Ready(run));
  cancellation.Cancel();
  runtime->SetPaused(false);
  EXPECT_TRUE(absl::IsCancelled(run.get().status));
  EXPECT_LE(runtime->counts().launches - before, 256);
}

TEST_F(CudaDevice, WriteGathersSmallPiecesAndSendsThemBeforeTheEnd) {
  Accelerator& device = Open();
  const Ints values = SeededInts(kMailed, 1);
  Tensor x = HostTensor(values);
  const BufferPtr buffer = device.Allocate(x.bytes()).value();
  for (size_t i = 0; i < x.bytes(); ++i) EXPECT_OK(device.Write(buffer, i, {x.data() + i, 1}));
  EXPECT_EQ(runtime->counts().copies, x.bytes() / tuning.gather_bytes);
  EXPECT_FALSE(device.Write(buffer, x.bytes(), {x.data(), 1}).ok());
  x.buffer = StartFinish(device, buffer).get().value();
  EXPECT_OK(Compare(x, values));
}

TEST_F(CudaDevice, StalledUploadersLeaveStagingForOthers) {
  Accelerator& device = Open();
  const Tensor x = HostTensor(Ints(kMailed));
  std::vector<BufferPtr> stalled(10 * tuning.staging_chunks);
  for (size_t i = 0; i < stalled.size(); ++i) {
    stalled[i] = device.Allocate(x.bytes()).value();
    EXPECT_OK(device.Write(stalled[i], 0, {x.data(), 1 + 100 * i}));
  }
  ExpectWorks(device);
}

TEST_F(CudaDevice, AHalfWrittenBufferIsFreedOnlyAfterItsCopies) {
  Accelerator& device = Open();
  const Tensor x = HostTensor(Ints(1024));
  runtime->SetPaused(true);
  EXPECT_OK(device.Write(device.Allocate(8192).value(), 0, {x.data(), x.bytes()}));
  absl::SleepFor(absl::Milliseconds(10));
  EXPECT_EQ(device.stats().memory_used_bytes, 8192);
  runtime->SetPaused(false);
  EXPECT_OK(CheckDrained(device));
}

TEST_F(CudaDevice, ACallbackMayWriteAndSubmit) {
  Accelerator& device = Open(1);
  const Ints values = SeededInts(kStaged, 1);
  Tensor x = HostTensor(values);
  std::promise<std::future<JobResult>> next;
  device.Submit(AddJob(x), [&](const JobResult&) {
    BufferPtr buffer = device.Allocate(x.bytes()).value();
    EXPECT_OK(device.Write(buffer, 0, {x.data(), x.bytes()}));
    device.FinishWrites(std::move(buffer), [&](absl::StatusOr<BufferPtr> written) {
      next.set_value(Start(device, AddJob({x.dtype, x.shape, *std::move(written)})));
    });
  });
  EXPECT_OK(Compare(next.get_future().get().get(), Plus(values, 1)));
  devices.clear();
}

TEST_F(CudaDevice, ASlowCallbackDoesNotHoldOtherJobsUp) {
  Accelerator& device = Open(6);
  absl::Notification release;
  runtime->SetPaused(true);
  device.Submit(AddJob(HostTensor({1})), [&](const JobResult&) { release.WaitForNotification(); });
  std::future<JobResult> behind = Start(device, AddJob(HostTensor({2})));
  runtime->SetPaused(false);
  EXPECT_EQ(behind.wait_for(std::chrono::seconds(20)), std::future_status::ready);
  release.Notify();
  EXPECT_OK(Compare(behind.get(), {3}));
  devices.clear();
}

TEST_F(CudaDevice, JobsInCloseSuccessionComeToBeStartedByTheCompletionThread) {
  tuning.warm_spin = absl::Seconds(20);
  tuning.caller_spin = absl::Seconds(20);  // So a job that the caller starts ends on its thread.
  fake.gpus = 1;
  Accelerator& device = Open(6);
  bool elsewhere = false;
  for (int i = 0; i < 5000 && !elsewhere; ++i) {
    absl::Notification done;
    device.Submit(AddJob(HostTensor({i})),
                  [&, caller = std::this_thread::get_id()](const JobResult& result) {
                    EXPECT_OK(Compare(result, {i + 1}));
                    elsewhere = std::this_thread::get_id() != caller;
                    done.Notify();
                  });
    done.WaitForNotification();
    absl::SleepFor(absl::Milliseconds(1));
  }
  EXPECT_TRUE(elsewhere);
}

TEST_F(CudaDevice, PiecesOfAnySizeAndAlignmentArriveWhole) {
  tuning.gather_bytes = tuning.staging_chunk_bytes = 64 << 10;
  Accelerator& device = Open();
  const Ints values = SeededInts(50001, 1);
  const Tensor x = HostTensor(values);
  for (const size_t piece : {1023, 1025, 16383, 20011, 70001}) {
    const Tensor there = {x.dtype, x.shape, WriteInPieces(device, *x.buffer, piece).value()};
    EXPECT_OK(Compare(there, values)) << piece;
  }
}

TEST_F(CudaDevice, DownloadsReuseBoundedPinnedMemoryAndTrimGivesItBack) {
  Accelerator& device = Open();
  const size_t fixed = runtime->counts().pinned_bytes;
  const Ints values = SeededInts(kStaged, 1);
  {
    const Tensor x = Resident(device, HostTensor(values)).value();
    std::vector<JobResult> results(6);
    for (JobResult& result : results) result = Start(device, AddJob(x)).get();
    for (const JobResult& result : results) EXPECT_OK(Compare(result, Plus(values, 1)));
    EXPECT_OK(Compare(x, values));
    EXPECT_GT(runtime->counts().pinned_bytes, fixed);
    EXPECT_LE(runtime->counts().pinned_bytes, fixed + tuning.pinned_bytes);

    results.clear();
    const FakeRuntime::Counts before = runtime->counts();
    const JobResult again = Start(device, AddJob(x)).get();
    EXPECT_OK(Compare(Start(device, AddJob(again.outputs.at(0))).get(), Plus(values, 2)));
    EXPECT_EQ(runtime->counts().allocations, before.allocations);
    EXPECT_EQ(runtime->counts().copies - before.copies, 3);  // Down, up and down, none staged.
  }
  while (runtime->counts().pinned_bytes != fixed) device.Trim();
  EXPECT_LT(runtime->counts().gpu_bytes, kStaged);
}

TEST_F(CudaDevice, MovesPeerToPeerOrElseThroughTheHost) {
  for (const bool peer_access : {true, false}) {
    devices.clear();
    fake.peer_access = peer_access;
    const Ints values = SeededInts(kStaged, 1);
    const Tensor first = Resident(Open(), HostTensor(values)).value();
    const Tensor second = Resident(*devices[1], first).value();
    EXPECT_EQ(second.buffer->device(), devices[1].get());
    EXPECT_OK(Compare(second, values));
    EXPECT_EQ(runtime->counts().peer_copies, peer_access ? 1 : 0);
    EXPECT_EQ(devices[1]->stats().peer_bytes, first.bytes());
  }
}

TEST_F(CudaDevice, IsFullAtItsLimit) {
  options.max_memory = 3 << 20;
  EXPECT_OK(CheckFullPool(Open()));
  EXPECT_LE(runtime->counts().gpu_bytes, options.max_memory + (32 << 10));
}

TEST_F(CudaDevice, IsFullWhenAnotherProcessTookTheMemory) {
  fake.stolen_bytes = fake.memory_bytes - (2 << 20);
  EXPECT_OK(CheckFullPool(Open()));
}

TEST_F(CudaDevice, AFailedCopyFailsOnlyItsOwnWork) {
  fake.failed_copy = 4 * 777;
  Accelerator& device = Open();
  const Tensor x = HostTensor(Ints(777));
  const Tensor last_piece = HostTensor(Ints(8192 + 777));
  {
    const Tensor resident = Resident(device, HostTensor(Ints(1000))).value();
    const Tensor part = {x.dtype, x.shape, resident.buffer};
    for (const absl::Status& status :
         {Start(device, AddJob(x)).get().status, Start(device, AddJob(last_piece)).get().status,
          Resident(device, last_piece).status(), WriteInPieces(device, *x.buffer, 4096).status(),
          Read(part).status(), Start(device, AddJob(part, 9)).get().status}) {
      EXPECT_EQ(status.code(), absl::StatusCode::kInternal);
      EXPECT_EQ(status.message(), "cuda:0: the copy was refused");
    }
  }
  ExpectWorks(device);
  EXPECT_OK(CheckDrained(device));
}

TEST_F(CudaDevice, AStickyErrorFailsEverythingAndIsFatalOnce) {
  fake.sticky_copy = 4 * 777;
  Accelerator& device = Open();
  const Tensor resident = Resident(device, HostTensor({1, 2})).value();
  runtime->SetPaused(true);
  std::vector<std::future<JobResult>> runs(12);
  for (auto& run : runs) run = Start(device, AddJob(HostTensor(Ints(777))));
  runtime->SetPaused(false);
  for (auto& run : runs) EXPECT_TRUE(absl::IsInternal(run.get().status));
  ExpectAllFails(device, resident, "cuda:0 is lost: an illegal access");
  EXPECT_TRUE(absl::IsInternal(Resident(*devices[1], HostTensor(Ints(777))).status()));
}

TEST_F(CudaDevice, AHungStreamFailsEverythingAndTheDeviceStillCloses) {
  options.hang_timeout = absl::Seconds(1);
  fake.hung_copy = 4 * 777;
  Accelerator& device = Open(1);
  const Tensor resident = Resident(device, HostTensor({1, 2})).value();
  PendingBuffer hung = StartImport(device, HostTensor(Ints(777)).buffer);
  std::future<JobResult> behind = Start(device, AddJob(HostTensor(Ints(kStaged))));
  EXPECT_TRUE(absl::IsInternal(hung.get().status()));
  EXPECT_TRUE(absl::IsInternal(behind.get().status));
  ExpectAllFails(device, resident, "no progress for 1s (--gpu-timeout)");
}

TEST_F(CudaDevice, ClosingWaitsForWhatIsInFlight) {
  Accelerator& device = Open();
  std::atomic<int> done = 0;
  for (int i = 0; i < 10; ++i) {
    device.Submit(AddJob(HostTensor(Ints(kStaged))),
                  [&](const JobResult& result) { done += result.status.ok() ? 1 : 0; });
  }
  devices.clear();
  EXPECT_EQ(done, 10);
}

TEST_F(CudaDevice, SurvivesEverythingAtOnce) {
  for (const uint32_t seed : {1, 2, 3}) {
    devices.clear();
    fake.seed = seed;
    fake.peer_access = seed != 2;
    Open(static_cast<int>(seed == 3 ? 6 : seed));
    EXPECT_OK(CheckUnderStress(devices, {4, 30, 30000, seed})) << "seed " << seed;
  }
}

// The rest show that the fake catches the mistakes that it is there for.

TEST_F(CudaDevice, AMissingEventWaitIsCaught) {
  fake.drop_waits = true;
  tuning.pinned_bytes = 0;
  tuning.staging_chunks = 32;
  Accelerator& device = Open();
  runtime->SetPaused(true);
  std::future<JobResult> run = Start(device, AddJob(HostTensor(Ints(kStaged)), 1, false));
  const int launches = static_cast<int>(devices.size());
  while (runtime->counts().launches == launches) absl::SleepFor(absl::Milliseconds(1));
  runtime->SetPaused(false);
  const JobResult result = run.get();
  EXPECT_OK(Resident(device, HostTensor({1})).status());  // Waits for the upload lane.
  EXPECT_THAT(std::exchange(violations, {}), Contains(HasSubstr("with no event between them")));
}

TEST_F(CudaDevice, MisusesOfTheRuntimeAreCaught) {
  Open();
  runtime->SetDevice(0);
  runtime->SetPaused(true);
  cuda::Stream stream = runtime->CreateStream(false).value();
  cuda::Pool pool = runtime->CreatePool(0).value();
  std::byte* gpu = runtime->Allocate(pool, 256, stream).value();
  std::byte* pinned = runtime->AllocatePinned(256).value();
  std::byte pageable{};
  EXPECT_OK(runtime->Fill(gpu + 1, 0, 256, stream));
  EXPECT_OK(runtime->Copy(gpu, &pageable, 1, stream));
  EXPECT_OK(runtime->Copy(gpu, pinned, 256, stream));
  EXPECT_OK(runtime->Free(gpu, stream));
  runtime->SetDevice(1);
  runtime->TrimPool(pool);
  runtime->SetDevice(0);
  pinned[3] = std::byte{1};
  runtime->SetPaused(false);
  EXPECT_OK(runtime->Synchronize(stream));
  EXPECT_THAT(std::exchange(violations, {}),
              ElementsAre(HasSubstr("out of bounds"), HasSubstr("pageable"),
                          HasSubstr("freed while stream"), HasSubstr("not current"),
                          HasSubstr("reused before")));
  EXPECT_OK(runtime->Free(gpu, stream));
  runtime->FreePinned(pinned);
  runtime->DestroyPool(pool);
  runtime->DestroyStream(stream);
}

}  // namespace
}  // namespace tensord::testing
