// Compiling, binding and planning memory.
#include <deque>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "kernels/ops/ops.h"
#include "kernels/runtime/execute.h"
#include "kernels/tensor/host_memory.h"

namespace tensord {
namespace {

using ::testing::ElementsAreArray;

Literal Number(double value) { return {.items = {value}}; }

class PlanTest : public ::testing::Test {
 protected:
  std::string_view Name(size_t i) { return names_.emplace_back(absl::StrCat("v", i)); }

  // v0 is the input, and node i makes v(i + 1) from v(i).
  Graph Chain(const std::vector<GraphNode>& pattern, size_t length) {
    Graph graph{.inputs = {GraphInput{.name = Name(0)}}, .num_listed_inputs = 1};
    for (size_t i = 0; i < length; ++i) {
      GraphNode& node = graph.nodes.emplace_back(pattern[i % pattern.size()]);
      node.inputs = {Name(i)};
      node.outputs = {Name(i + 1)};
    }
    return graph;
  }

  static Graph SplitInTwo(double axis, bool kept) {
    return {
        .single_op = true,
        .inputs = {GraphInput{}},
        .num_listed_inputs = 1,
        .nodes = {{.op = "split", .attrs = {{"axis", Number(axis)}, {"num_splits", Number(2)}}}},
        .kept = {kept, kept}};
  }

  std::shared_ptr<const Binding> BindFloats(const Graph& graph, const Shape& shape) {
    const std::shared_ptr<const Plan> plan = plans_.Compile(graph).value();
    Values values = NewValues(*plan);
    values[0].shape = shape;
    return plans_.Bind(*plan, 0, values).value();
  }

  const Registry ops_ = AllOps();
  PlanCache plans_{ops_, {.evaluator = cpu::Evaluate}};
  std::deque<std::string> names_;
};

TEST_F(PlanTest, ARepeatedCallReusesPlanAndBindingAndANewSizeOnlyThePlan) {
  const Graph graph = SplitInTwo(1, false);
  EXPECT_EQ(plans_.Compile(graph).value(), plans_.Compile(SplitInTwo(1, false)).value());
  EXPECT_NE(plans_.Compile(graph).value(), plans_.Compile(SplitInTwo(0, false)).value());
  EXPECT_EQ(BindFloats(graph, {4, 6}), BindFloats(graph, {4, 6}));
  EXPECT_NE(BindFloats(graph, {4, 6}), BindFloats(graph, {6, 4}));
}

TEST_F(PlanTest, BothCachesAreBounded) {
  constexpr size_t kCapacity = 64 << 10;
  PlanCache small(ops_, {.evaluator = cpu::Evaluate}, kCapacity);
  for (int i = 0; i < 1000; ++i) {
    const auto plan = small.Compile(Chain({{.op = "scale", .attrs = {{"bias", Number(i)}}}}, 1));
    ASSERT_TRUE(small.Bind(**plan, 0, NewValues(**plan)).ok());
  }
  EXPECT_GT(small.bytes(), kCapacity);
  EXPECT_LE(small.bytes(), 2 * kCapacity);
}

TEST_F(PlanTest, AnOuterSplitMovesNoBytesUnlessItsPartsAreStored) {
  EXPECT_EQ(BindFloats(SplitInTwo(0, false), {4, 6})->allocated_bytes, 0);
  EXPECT_EQ(BindFloats(SplitInTwo(0, true), {4, 6})->allocated_bytes, 4 * 6 * sizeof(float));
}

TEST_F(PlanTest, AnInnerSplitIsOneStep) {
  const auto binding = BindFloats(SplitInTwo(1, false), {4, 6});
  ASSERT_EQ(binding->steps.size(), 1);
  EXPECT_EQ(binding->steps[0].outputs.size(), 2);
}

TEST_F(PlanTest, ALongChainNeedsTwoBuffers) {
  const auto binding = BindFloats(Chain({{.op = "softmax"}, {.op = "sort"}}, 20000), {100});
  EXPECT_EQ(binding->steps.size(), 20000);
  EXPECT_LE(binding->allocated_bytes, 2 * 100 * sizeof(float));
}

TEST_F(PlanTest, AnElementWiseChainIsOneStepInPlace) {
  const auto binding = BindFloats(Chain({{.op = "exp"}, {.op = "neg"}}, 8), {1000});
  ASSERT_EQ(binding->steps.size(), 1);
  EXPECT_EQ(binding->steps[0].fused.size(), 7);
  EXPECT_EQ(binding->slots[binding->outputs[0].slot].reuses_input, 0);
}

TEST_F(PlanTest, NodesThatNoOutputNeedsAreDropped) {
  Graph graph = Chain({{.op = "softmax"}}, 5);
  graph.outputs = {Name(2)};
  EXPECT_EQ(BindFloats(graph, {3})->steps.size(), 2);
}

TEST_F(PlanTest, ArithmeticOnShapesCostsNoStepAndNoSegment) {
  const Graph graph{.inputs = {GraphInput{.name = "x"}},
                    .num_listed_inputs = 1,
                    .nodes = {{.op = "shape", .inputs = {"x"}, .outputs = {"shape"}},
                              {.op = "sort", .inputs = {"shape"}, .outputs = {"sorted"}},
                              {.op = "reshape", .inputs = {"x", "sorted"}, .outputs = {"y"}}}};
  EXPECT_EQ(plans_.Compile(graph).value()->segments.size(), 1);
  const auto binding = BindFloats(graph, {5, 2, 3});
  EXPECT_TRUE(binding->steps.empty());
  EXPECT_EQ(binding->outputs[0].shape, Shape({2, 3, 5}));
}

TEST_F(PlanTest, WeightsAreTransformedOnceAndTheOriginalIsLetGo) {
  const Tensor w{.shape = {40, 30}, .buffer = AllocateHost(40 * 30 * sizeof(float)).value()};
  std::memset(w.data(), 0, w.bytes());
  const Graph graph{.inputs = {GraphInput{.name = "x"}, GraphInput{.name = "w", .constant = &w}},
                    .num_listed_inputs = 2,
                    .nodes = {{.op = "exp", .inputs = {"w"}, .outputs = {"e"}},
                              {.op = "transpose", .inputs = {"e"}, .outputs = {"t"}},
                              {.op = "add", .inputs = {"x", "t"}, .outputs = {"y"}}}};
  const auto plan = Compile(graph, ops_, plans_.options()).value();
  EXPECT_EQ(plan->segments[0].nodes.size(), 1);
  EXPECT_EQ(FoldedBytes(*plan), w.bytes());
  EXPECT_EQ(w.buffer.use_count(), 1);
}

Detached ExecuteInto(const Plan& plan, Values& values, const ExecutionContext& context,
                     std::optional<absl::StatusOr<Tensors>>& outputs) {
  outputs = co_await Execute(plan, values, nullptr, context);
}

// Values that share a slot too early, or an input overwritten too early, would change a result.
TEST_F(PlanTest, RandomGraphsThatShareBuffersEqualAPlainEvaluation) {
  const std::unique_ptr<Workers> workers = cpu::StartWorkers(1);
  const std::unique_ptr<Device> device = cpu::OpenDevice(*workers);
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<std::vector<float>> expected = {{1, 2, 3, 4, 5, 6, 7, 8}};
    Graph graph{.inputs = {GraphInput{.name = Name(0)}}, .num_listed_inputs = 1};
    for (int i = 0; i < 12; ++i) {
      const size_t from = expected.size() - 1 - random() % std::min<size_t>(expected.size(), 3);
      std::vector<float> x = expected[from];
      GraphNode& node = graph.nodes.emplace_back(
          GraphNode{.op = "identity", .inputs = {Name(from)}, .outputs = {Name(expected.size())}});
      if (const size_t kind = random() % 5; kind == 0 && x.size() > 1) {
        node.op = "split";
        node.outputs.push_back(Name(expected.size() + 1));
        expected.emplace_back(x.begin(), x.begin() + std::ssize(x) / 2);
        x.erase(x.begin(), x.begin() + std::ssize(x) / 2);
      } else if (kind > 1) {
        node.op = "scale";
        node.attrs = {{"bias", Number(i)}, {"scale", Number(2)}};
        for (float& element : x) element = 2 * element + static_cast<float>(i);
      }
      expected.push_back(x);
    }
    std::ranges::shuffle(graph.nodes, random);
    std::vector<size_t> wanted(1 + random() % 3);
    for (size_t& value : wanted) {
      value = random() % expected.size();
      graph.outputs.push_back(Name(value));
      graph.kept.push_back(random() % 2 == 0);
    }

    const std::shared_ptr<const Plan> plan = plans_.Compile(graph).value();
    Values values = NewValues(*plan);
    values[0] = {.shape = {8}, .buffer = AllocateHost(8 * sizeof(float)).value()};
    std::memcpy(values[0].data(), expected[0].data(), values[0].bytes());
    values[0].buffer->set_writable(true);
    const Cancellation cancellation;
    Reservation reservation;
    Timing timing;
    const ExecutionContext context{plans_, *device, true, cancellation, reservation, timing};
    std::optional<absl::StatusOr<Tensors>> outputs;
    ExecuteInto(*plan, values, context, outputs);  // So small a job runs at once.
    for (size_t i = 0; i < wanted.size(); ++i) {
      const Tensor& y = outputs.value().value()[i];
      const auto* first = reinterpret_cast<const float*>(y.data());
      ASSERT_THAT(std::vector<float>(first, first + y.size()),
                  ElementsAreArray(expected[wanted[i]]))
          << "trial " << trial;
      ASSERT_TRUE(!graph.kept[i] || y.buffer->size() == y.bytes()) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace tensord
