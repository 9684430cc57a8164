// The CUDA device over the fake runtime. Every test also fails on a violation or a leak.
#ifndef TENSORD_TESTS_CUDA_DEVICE_FIXTURE_H_
#define TENSORD_TESTS_CUDA_DEVICE_FIXTURE_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>

#include "absl/synchronization/notification.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/device.h"
#include "kernels/tensor/error.h"
#include "tests/cuda/device_checks.h"
#include "tests/cuda/fake_runtime.h"
#include "tests/cuda/warnings.h"
#include "tests/cuda/workloads.h"

#define EXPECT_OK(status) EXPECT_EQ((status), absl::OkStatus())

namespace tensord::testing {

// Elements that take each way to and from the GPU under the fixture's tuning.
constexpr size_t kMapped = 50, kMailed = 1500, kStaged = 20000;

class CudaDevice : public ::testing::Test {
 protected:
  absl::Status TryOpen(int threads = 2) {
    fake.on_violation = [this](const std::string& violation) { violations.push_back(violation); };
    runtime = FakeRuntime::Create(fake);
    workers = cpu::StartWorkers(threads);
    options.workers = workers.get();
    options.on_fatal = [this](const absl::Status& status) {
      if (fatal_calls++ == 0) fatal_status = status;
      if (!fatal.HasBeenNotified()) fatal.Notify();
    };
    TD_ASSIGN_OR_RETURN(devices, cuda::OpenDevicesOn(*runtime, options, tuning));
    return absl::OkStatus();
  }
  Accelerator& Open(int threads = 2) {
    EXPECT_OK(TryOpen(threads));
    return *devices.at(0);
  }

  void TearDown() override {
    devices.clear();
    EXPECT_THAT(violations, ::testing::IsEmpty());
    EXPECT_EQ(fatal_calls, expected_fatal_calls);
    if (expected_fatal_calls != 0) return;
    const FakeRuntime::Counts left = runtime->counts();
    EXPECT_EQ(left.gpu_bytes + left.pinned_bytes + left.handles, 0);
  }

  void ExpectWorks(Accelerator& device, size_t count = kStaged) {
    const Ints values = SeededInts(count, 9);
    EXPECT_OK(Compare(Start(device, AddJob(HostTensor(values))).get(), Plus(values, 1)));
  }

  void ExpectAllFails(Accelerator& device, const Tensor& resident, const std::string& cause) {
    expected_fatal_calls = 1;
    fatal.WaitForNotification();
    EXPECT_THAT(fatal_status.ToString(), ::testing::HasSubstr(cause));
    EXPECT_TRUE(absl::IsInternal(fatal_status));
    EXPECT_EQ(Start(device, AddJob(resident)).get().status, fatal_status);
    EXPECT_EQ(Start(device, AddJob(HostTensor(Ints(kStaged)))).get().status, fatal_status);
    EXPECT_EQ(device.Allocate(8).status(), fatal_status);
    EXPECT_EQ(Resident(device, HostTensor({1})).status(), fatal_status);
    EXPECT_EQ(Read(resident).status(), fatal_status);
    EXPECT_EQ(Resident(*devices[1], resident).status(), fatal_status);
    device.Trim();
  }

  FakeOptions fake = {.memory_bytes = 64 << 20};
  cuda::Options options;
  cuda::Tuning tuning = {.staging_chunk_bytes = 8192,
                         .staging_chunks = 3,
                         .gather_bytes = 2048,
                         .pinned_bytes = 256 << 10,
                         .idle_time = absl::ZeroDuration(),
                         .quick_seats = 4,
                         .quick_mailbox_bytes = 4096,
                         .quick_work_bytes = 32 << 10,
                         .mapped_input_bytes = 512,
                         .bulk_mailbox_bytes = 16 << 10};
  Warnings warnings;
  std::vector<std::string> violations;
  std::atomic<int> fatal_calls = 0;
  int expected_fatal_calls = 0;
  absl::Status fatal_status;
  absl::Notification fatal;
  std::unique_ptr<FakeRuntime> runtime;
  std::unique_ptr<Workers> workers;
  std::vector<std::unique_ptr<Accelerator>> devices;
};

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_DEVICE_FIXTURE_H_
