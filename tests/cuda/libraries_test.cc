// How a device uses cuBLASLt and cuDNN, with fakes in their place.
#include <algorithm>
#include <cstring>

#include "kernels/cuda/libraries/library_step.h"
#include "kernels/cuda/libraries/trials.h"
#include "kernels/graph/primitives/convolution_nhwc.h"
#include "tests/cuda/device_fixture.h"
#include "tests/kernels/case_builder.h"

namespace tensord::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

KernelCase Case(const CaseTable::Build& build) {
  CaseTable table;
  table.Add("library", build);
  const std::vector<KernelCase> cases = std::move(table).Take();
  return *std::ranges::find_if(cases, [](const auto& c) { return c.name.ends_with(",aligned"); });
}

KernelCase Product(DType dtype, int64_t rows = 9) {
  return Case([=](CaseBuilder& b) {
    const auto input = [&](const Shape& shape) { return b.Input(dtype, shape, Values::kModerate); };
    b.Apply(MatrixProduct{.alpha = 2, .epilogue = Epilogue::kRelu},
            {input({2, rows, 20}), input({2, 20, 30}), input({2, rows, 30})}, dtype, {2, rows, 30});
  });
}

KernelCase Convolve(int64_t outputs = 8) {
  return Case([=](CaseBuilder& b) {
    const auto input = [&](const Shape& shape) {
      return b.Input(DType::kFloat32, shape, Values::kModerate);
    };
    b.Apply(Convolution{{1}, {2}, {1}}, {input({2, 3, 10}), input({4, 3, 3}), input({4})},
            DType::kFloat32, {2, 4, outputs});
  });
}

// With a bias, a residual and a ReLU, and a NaN among its inputs.
KernelCase Residual(int64_t taps) {
  return Case([=](CaseBuilder& b) {
    const DType half = DType::kFloat16;
    const auto input = [&](const Shape& shape) { return b.Input(half, shape, Values::kModerate); };
    const View x = input({1, 4, 5, 8});
    std::memset(b.data(x), 0xff, SizeOf(half));
    b.Apply(ConvolutionNhwc{{{1, 1}, {1, 1}, {taps / 2, taps / 2}, 1, false, Epilogue::kRelu}},
            {x, input({16, taps, taps, 8}), input({16}), input({1, 4, 5, 16})}, half,
            {1, 4, 5, 16});
  });
}

class Libraries : public CudaDevice {
 protected:
  Accelerator& OpenWith(FakeLibraryMode mode) {
    fake.gpus = 1;
    fake.libraries = mode;
    tuning.library_work_bytes = 0;
    tuning.generated_kernels = 0;
    return Open();
  }

  // Returns how often a library was called.
  int Check(const KernelCase& kernel_case) {
    const int before = runtime->counts().library_calls;
    EXPECT_OK(CheckCase(kernel_case, StepsOn(*devices[0])));
    return runtime->counts().library_calls - before;
  }

  // Whether, once it has had its trials, the library is what runs the case.
  bool Serves(const KernelCase& kernel_case) {
    Check(kernel_case);
    return Check(kernel_case) == 1;
  }

  // How many kernels follow the library's call.
  int KernelsAfter(const KernelCase& kernel_case) {
    EXPECT_TRUE(Serves(kernel_case));
    const int before = runtime->counts().launches;
    Check(kernel_case);
    return runtime->counts().launches - before;
  }

  void ExpectKernelsAfter(FakeLibraryMode mode, int count) {
    tuning.recorded_launches = 0;
    OpenWith(mode);
    for (const KernelCase& c : {Product(DType::kFloat16), Residual(1), Residual(3)}) {
      EXPECT_EQ(KernelsAfter(c), count);
    }
    EXPECT_THAT(warnings.Take(), IsEmpty());
  }
};

TEST_F(Libraries, PassTheTableOfCases) {
  OpenWith(FakeLibraryMode::kRight);
  for (const std::string_view primitive : {MatrixProduct::kName, Convolution::kName}) {
    int served = 0;
    for (const KernelCase& kernel_case : KernelCases()) {
      if (kernel_case.large || !kernel_case.name.starts_with(primitive)) continue;
      served += Check(kernel_case) == 1 ? 1 : 0;
    }
    EXPECT_GT(served, 4) << primitive;
  }
  EXPECT_THAT(warnings.Take(), IsEmpty());
}

TEST_F(Libraries, AreTriedOnceForEachDType) {
  OpenWith(FakeLibraryMode::kRight);
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16}) {
    EXPECT_GT(Check(Product(dtype)), 1) << DTypeName(dtype);
    EXPECT_EQ(Check(Product(dtype, 10)), 1) << DTypeName(dtype);
  }
  EXPECT_THAT(warnings.Take(), IsEmpty());
}

TEST_F(Libraries, AddTermsAndRectifyWithinTheirCall) {
  ExpectKernelsAfter(FakeLibraryMode::kRight, 0);
}

TEST_F(Libraries, AReluThatLosesNanIsLeftToAMap) {
  ExpectKernelsAfter(FakeLibraryMode::kRectifiesNan, 1);
}

TEST_F(Libraries, OneThatCannotFinishStillSums) {
  ExpectKernelsAfter(FakeLibraryMode::kCannotFinish, 1);
}

TEST_F(Libraries, LeaveUnevenPaddingToThePlainKernel) {
  OpenWith(FakeLibraryMode::kRight);
  EXPECT_TRUE(Serves(Convolve()));
  EXPECT_FALSE(Serves(Convolve(7)));
  EXPECT_THAT(warnings.Take(), IsEmpty());
}

TEST_F(Libraries, Tf32IsFoundOutAndCostsOnlyFloat32) {
  OpenWith(FakeLibraryMode::kRoundsToTf32);
  EXPECT_FALSE(Serves(Product(DType::kFloat32)));
  EXPECT_FALSE(Serves(Convolve()));
  EXPECT_TRUE(Serves(Product(DType::kFloat16)));
  EXPECT_THAT(warnings.Take(),
              ElementsAre(HasSubstr("cuBLASLt for matmul of float32: it disagrees"),
                          HasSubstr("cuDNN for convolution of float32: it disagrees")));
}

TEST_F(Libraries, AMisreadLayoutIsFoundOut) {
  OpenWith(FakeLibraryMode::kIgnoresBatchStrides);
  EXPECT_FALSE(Serves(Product(DType::kBFloat16)));
  EXPECT_FALSE(Serves(Convolve()));
  EXPECT_THAT(warnings.Take(), ElementsAre(HasSubstr("disagrees"), HasSubstr("disagrees")));
}

TEST_F(Libraries, OneThatCannotBeTriedIsNotTrusted) {
  OpenWith(FakeLibraryMode::kTakesNothing);
  EXPECT_FALSE(Serves(Product(DType::kFloat32)));
  EXPECT_THAT(warnings.Take(), ElementsAre(HasSubstr("none of the trials")));
}

TEST_F(Libraries, TheJobInWhichOneFailsStillSucceeds) {
  OpenWith(FakeLibraryMode::kFailsOnLargeOutputs);
  EXPECT_TRUE(Serves(Product(DType::kFloat32)));
  EXPECT_EQ(Check(Product(DType::kFloat32, kLargeFakeOutput / 50)), 0);
  EXPECT_FALSE(Serves(Product(DType::kFloat32)));
  EXPECT_THAT(warnings.Take(), ElementsAre(HasSubstr("the execution failed")));
}

TEST_F(Libraries, AbsenceIsLoggedOnceForEach) {
  OpenWith(FakeLibraryMode::kAbsent);
  for (const KernelCase& c : {Product(DType::kFloat32), Product(DType::kFloat64), Convolve()}) {
    EXPECT_FALSE(Serves(c));
  }
  EXPECT_THAT(warnings.Take(),
              ElementsAre(HasSubstr("cuBLASLt cannot be used"), HasSubstr("cuDNN cannot be used")));
}

TEST_F(Libraries, AGpuWithNoRoomForTheTrialsTriesLater) {
  options.max_memory = 1 << 20;
  Accelerator& device = OpenWith(FakeLibraryMode::kRight);
  BufferPtr crowd = device.Allocate(512 << 10).value();
  const BufferPtr more = device.Allocate(1).value();
  EXPECT_FALSE(Serves(Product(DType::kFloat32)));
  crowd = nullptr;
  EXPECT_TRUE(Serves(Product(DType::kFloat32)));
  EXPECT_THAT(warnings.Take(), IsEmpty());
}

// The product's output takes the slot of ids that an earlier step checks.
TEST_F(Libraries, DoNotOverwriteTheOperandOfAFault) {
  Accelerator& device = OpenWith(FakeLibraryMode::kRight);
  ASSERT_TRUE(Serves(Product(DType::kFloat32)));
  const auto floats = [](int slot) { return View{slot, DType::kFloat32, {2, 2}, {2, 1}}; };
  const Ints twos(4, BitCast<int32_t>(2.0F));
  const auto run = [&](const Ints& ids) {
    Job job = AddJob(HostTensor(ids));
    Step add = job.binding->steps[0];
    add.outputs = {IntView(2, {4})};
    const Step check = {.primitive = CheckRange{.highest = 9},
                        .inputs = add.outputs,
                        .origin = "check",
                        .labels = {{.name = "ids", .shape = {4}, .rule = "9 is the last"}}};
    job.binding = std::make_shared<Binding>(
        Binding{.num_inputs = 2,
                .slots = {{16}, {16}, {16}},
                .steps = {add, check, {MatrixProduct{}, {floats(1), floats(1)}, {floats(2)}}},
                .outputs = {IntView(2, {4})}});
    job.inputs.push_back(HostTensor(twos));
    return Start(device, std::move(job)).get();
  };
  const int before = runtime->counts().library_calls;
  EXPECT_OK(Compare(run({1, 2, 3, 4}), Ints(4, BitCast<int32_t>(8.0F))));
  EXPECT_THAT(run({1, 2, 76, 4}).status.ToString(), HasSubstr("ids[2] is 77"));
  EXPECT_EQ(runtime->counts().library_calls - before, 2);
}

// With or without a GPU. Opening cuBLASLt goes on to need one.
TEST(RealLibraries, HaveEveryFunctionThatIsCalled) {
  for (const auto open : {cuda::OpenCublasLt, cuda::OpenCudnn}) {
    const absl::Status status = open().status();
    ASSERT_THAT(status.ToString(), ::testing::Not(HasSubstr("it lacks")));
    if (absl::IsNotFound(status)) GTEST_SKIP() << "one is absent: " << status.message();
  }
}

// cuDNN checks descriptors without a GPU, which it first needs for a handle.
TEST(RealLibraries, CudnnAcceptsTheDescriptorsOfEveryTrial) {
  const absl::StatusOr<std::unique_ptr<cuda::Library>> cudnn = cuda::OpenCudnn();
  if (!cudnn.ok()) GTEST_SKIP() << "cuDNN cannot be used: " << cudnn.status().message();
  const std::array<std::byte*, 4> aligned = {};
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16}) {
    std::vector<Step> trials = cuda::TrialSteps(cuda::LibraryUse::kConvolution, dtype);
    std::ranges::move(cuda::TrialSteps(cuda::LibraryUse::kChannelsLast, dtype),
                      std::back_inserter(trials));
    for (const Step& trial : trials) {
      const auto step = cuda::ToLibraryStep(trial, {.inputs = aligned, .outputs = aligned}, false,
                                            cuda::Fusing::kTermsAndRelu);
      const absl::Status status = (*cudnn)->Prepare(step.value().problem, nullptr).status();
      EXPECT_TRUE(status.ok() || status.message().starts_with("cudnnCreate:")) << status;
    }
  }
}

}  // namespace
}  // namespace tensord::testing
