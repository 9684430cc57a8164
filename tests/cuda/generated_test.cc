// Kernels that are generated for Map programs: their sources, and how a device comes to use them.
#include <elf.h>

#include "kernels/cuda/codegen/map_source.h"
#include "kernels/cuda/codegen/nvrtc.h"
#include "tests/cuda/device_fixture.h"
#include "tests/cuda/map_programs.h"

namespace tensord::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Generated : public CudaDevice {
 protected:
  Generated() {
    fake.gpus = 1;
    fake.compile = [this](const std::string& source) -> absl::StatusOr<const void*> {
      ++compilations;
      const absl::MutexLock lock(compiler);
      const void* kernel = EmulatedMapKernel(source);
      if (kernel == nullptr) return absl::InternalError("an unknown source");
      return kernel;
    };
    tuning.await_generated_kernels = true;
  }

  // Returns how many of its launches were of generated kernels.
  int Check(const KernelCase& kernel_case) {
    const int before = runtime->counts().generated_launches;
    EXPECT_OK(CheckCase(kernel_case, StepsOn(*devices[0])));
    return runtime->counts().generated_launches - before;
  }

  std::atomic<int> compilations = 0;
  absl::Mutex compiler;  // A test that holds it keeps every compilation waiting.
};

// The case's one step, several times over, so that it is worth a graph.
KernelCase Repeated(const KernelCase& once) {
  KernelCase::Data data = once.make();
  auto binding = std::make_shared<Binding>(*data.binding);
  binding->steps.assign(4, data.binding->steps[0]);
  data.binding = binding;
  return {.name = once.name, .make = [data] { return data; }};
}

TEST_F(Generated, EveryLayoutPassesItsCases) {
  Open();
  for (const KernelCase& kernel_case : LayoutCases()) {
    EXPECT_EQ(Check(kernel_case), SourcesOf(kernel_case).size()) << kernel_case.name;
  }
  EXPECT_THAT(warnings.Take(), IsEmpty());
}

TEST_F(Generated, EveryOpGivesTheInterpretersBits) {
  Accelerator& generating = Open();
  tuning.generated_kernels = 0;
  const auto interpreting = cuda::OpenDevicesOn(*runtime, options, tuning).value();
  EXPECT_OK(CheckSameResults(generating, *interpreting[0], SamplerCases()));
  EXPECT_EQ(runtime->counts().generated_launches, SamplerCases().size());
}

TEST_F(Generated, TheInterpreterServesUntilTheKernelIsReadyAlsoInAGraph) {
  tuning.await_generated_kernels = false;
  Open();
  const KernelCase kernel_case = Repeated(LayoutCases()[2]);
  {
    const absl::MutexLock lock(compiler);
    for (int i = 0; i < 6; ++i) EXPECT_EQ(Check(kernel_case), 0);
  }
  const int graph_launches = runtime->counts().graph_launches;
  EXPECT_GT(graph_launches, 0);
  while (Check(kernel_case) == 0) absl::SleepFor(absl::Milliseconds(1));
  const int handed_over = runtime->counts().graph_launches;
  for (int i = 0; i < 6; ++i) EXPECT_EQ(Check(kernel_case), 4);
  EXPECT_GT(runtime->counts().graph_launches, handed_over);
  EXPECT_EQ(compilations, 1);
}

TEST_F(Generated, TheCacheIsBoundedAndKeepsWhatAGraphHolds) {
  tuning.generated_kernels = 2;
  Open();
  const KernelCase in_graph = Repeated(LayoutCases()[2]);
  for (int i = 0; i < 5; ++i) Check(in_graph);
  for (const int other : {0, 4, 6, 0}) EXPECT_EQ(Check(LayoutCases()[other]), 1);
  EXPECT_EQ(runtime->counts().loaded_kernels, 2);
  EXPECT_EQ(Check(in_graph), 4);
  EXPECT_EQ(compilations, 5);
}

TEST_F(Generated, AFailedCompilationIsNotRepeatedAndLeavesTheOthersAlone) {
  fake.compile = [this, compile = fake.compile](const std::string& source) {
    return ++compilations == 1 ? absl::InternalError("out of luck") : compile(source);
  };
  Open();
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Check(LayoutCases()[0]), 0);
  EXPECT_EQ(Check(LayoutCases()[2]), 1);
  EXPECT_THAT(warnings.Take(), ElementsAre(HasSubstr("could not be built: out of luck")));
}

TEST_F(Generated, AnAbsentCompilerIsLoggedOnce) {
  fake.compile = nullptr;
  Open();
  for (const int index : {0, 2, 4}) EXPECT_EQ(Check(LayoutCases()[index]), 0);
  EXPECT_THAT(warnings.Take(), ElementsAre(HasSubstr("NVRTC cannot be used")));
}

TEST(MapSource, DependsOnNeitherSizesNorImmediates) {
  const auto source = [](int64_t rows, int64_t columns, double addend) {
    Map map;
    const int x = map.Add(MapInstruction::Input(DType::kInt32, 0));
    map.Add(MapInstruction::Apply(MapOp::kAdd, DType::kInt32, x,
                                  map.Add(MapInstruction::Immediate(DType::kInt32, addend))));
    const View view = IntView(0, {rows, columns});
    const auto binding = std::make_shared<Binding>(Binding{.steps = {{map, {view}, {view}}}});
    return SourcesOf({.make = [&] { return KernelCase::Data{binding}; }}).at(0);
  };
  EXPECT_EQ(source(1, 3, 5), source(70001, 1 << 20, -9));
}

// Needs no GPU. A source takes up to a second, so these are a few: all the ops are one function for
// each dtype. The architectures take turns.
TEST(Nvrtc, CompilesEachKindOfDTypeAndLayoutToACubin) {
  const absl::Status probe = cuda::CompileWithNvrtc("not a program", 90).status();
  if (absl::IsNotFound(probe)) GTEST_SKIP() << "NVRTC cannot be used: " << probe.message();
  EXPECT_THAT(probe.ToString(), HasSubstr("generated.cu(1)"));

  std::vector<KernelCase> cases;
  std::ranges::copy_if(SamplerCases(), std::back_inserter(cases), [](const KernelCase& sampler) {
    return sampler.name.ends_with("from=0,aligned") || sampler.name.starts_with("map/ops/float32");
  });
  std::ranges::copy_if(LayoutCases(), std::back_inserter(cases), [](const KernelCase& layout) {
    return layout.name.starts_with("map/layout/") && layout.name.ends_with(",aligned");
  });
  ASSERT_GT(cases.size(), 10);
  constexpr int kArchitectures[] = {90, 75, 80};
  for (size_t i = 0; i < cases.size(); ++i) {
    const std::string source = SourcesOf(cases[i]).at(0);
    const absl::StatusOr<std::string> cubin =
        cuda::CompileWithNvrtc(source, kArchitectures[i % std::size(kArchitectures)]);
    ASSERT_EQ(cubin.status(), absl::OkStatus()) << cases[i].name << "\n" << source;
    EXPECT_TRUE(cubin->starts_with(ELFMAG));
    EXPECT_THAT(*cubin, HasSubstr(absl::StrCat(".text.", cuda::kGeneratedKernelName)));
  }
}

}  // namespace
}  // namespace tensord::testing
