#include "tests/cuda/map_programs.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/codegen/map_source.h"
#include "tests/kernels/case_builder.h"

namespace tensord::testing {
namespace {

using Instruction = MapInstruction;

// Appends instructions that read x and y, the values 0 and 1, and gives a value of x's dtype.
using Sample = std::function<int(Map& map)>;

void AddSamplers(CaseTable& table, const std::string& name, DType dtype,
                 const std::vector<Sample>& samples) {
  constexpr int kLongestSample = 6;
  constexpr int64_t kCount = 1003;
  for (size_t next = 0; next < samples.size();) {
    const size_t first = next;
    Map map;
    map.Add(Instruction::Input(dtype, 0));
    map.Add(Instruction::Input(dtype, 1));
    const int choice = map.Add(Instruction::Input(DType::kInt32, 2));
    for (int result = 0;
         next < samples.size() && map.code.size() + kLongestSample <= kMaxMapInstructions; ++next) {
      const int value = samples[next](map);
      const int number =
          map.Add(Instruction::Immediate(DType::kInt32, static_cast<double>(next - first)));
      const int chosen = map.Add(Instruction::Apply(MapOp::kEqual, DType::kInt32, choice, number));
      result = map.Add(Instruction::Apply(MapOp::kWhere, dtype, chosen, value, result));
    }
    const auto choices = static_cast<int64_t>(next - first);
    table.Add(absl::StrCat("map/", name, "/", dtype, "/from=", first), [=](CaseBuilder& b) {
      const View x = b.Input(dtype, {kCount}, Values::kSprinkled);
      const View y = b.Input(dtype, {kCount}, Values::kSpecial);
      b.Apply(map, {x, y, b.Index(DType::kInt32, b.Ids(kCount, choices))}, dtype, {kCount});
    });
  }
}

std::vector<Sample> OpsOn(DType dtype) {
  std::vector<Sample> samples;
  for (int number = 0; number < static_cast<int>(MapOp::kWhere); ++number) {
    const auto op = static_cast<MapOp>(number);
    if (!MapOpDTypes(op).contains(dtype)) continue;
    samples.emplace_back([=](Map& map) {
      const int value = map.Add(Instruction::Apply(op, dtype, 0, Arity(op) == 2 ? 1 : 0));
      const bool differs = map.code[value].dtype != dtype;
      return differs ? map.Add(Instruction::Convert(dtype, value)) : value;
    });
  }
  return samples;
}

std::vector<Sample> RoundTripsFrom(DType dtype) {
  std::vector<Sample> samples;
  for (const DType other : kAllDTypes) {
    if (other == dtype) continue;
    samples.emplace_back([=](Map& map) {
      return map.Add(Instruction::Convert(dtype, map.Add(Instruction::Convert(other, 1))));
    });
  }
  return samples;
}

// x - y * position, where the views are cut from slots with room to spare.
void AddLayout(CaseTable& table, const std::string& name, DType dtype, const Shape& shape,
               const Shape& x_strides, const Shape& y_strides) {
  table.Add(absl::StrCat("map/layout/", name), [=](CaseBuilder& b) {
    const auto input = [&](const Shape& strides) {
      View view = b.Input(dtype, {4 * NumElements(shape)}, Values::kModerate);
      view.shape = shape;
      view.strides = strides;
      return view;
    };
    Map map;
    const int x = map.Add(Instruction::Input(dtype, 0));
    const int y = map.Add(Instruction::Input(dtype, 1));
    const int position = map.Add(Instruction::Convert(dtype, map.Add(Instruction::Position())));
    const int product = map.Add(Instruction::Apply(MapOp::kMul, dtype, y, position));
    map.Add(Instruction::Apply(MapOp::kSub, dtype, x, product));
    b.Apply(map, {input(x_strides), input(y_strides)}, dtype, shape);
  });
}

void ForEachKernel(const KernelCase& kernel_case,
                   absl::FunctionRef<void(const Map&, const cuda::MapLayout&)> visit) {
  const KernelCase::Data data = kernel_case.make();
  for (const Step& step : data.binding->steps) {
    if (!step.primitive.Is<Map>()) continue;
    // Only the alignment matters, and a device aligns every slot well.
    const auto address = [](const View& view) {
      return reinterpret_cast<std::byte*>(view.byte_offset());
    };
    std::vector<const std::byte*> inputs(step.inputs.size());
    std::ranges::transform(step.inputs, inputs.begin(), address);
    std::byte* output = address(step.outputs[0]);
    const auto find = [&](const Map& map, const cuda::MapLayout& layout) -> const void* {
      visit(map, layout);
      return nullptr;
    };
    cuda::ForEachLaunch(step, {.inputs = inputs, .outputs = {&output, 1}}, find,
                        [](const cuda::KernelLaunch& /*launch*/) {});
  }
}

}  // namespace

const std::vector<KernelCase>& SamplerCases() {
  static const std::vector<KernelCase> kCases = [] {
    CaseTable table;
    for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kInt8,
                              DType::kUInt32, DType::kInt64, DType::kBool}) {
      AddSamplers(table, "ops", dtype, OpsOn(dtype));
    }
    for (const DType dtype : {DType::kFloat32, DType::kInt64}) {
      AddSamplers(table, "conversions", dtype, RoundTripsFrom(dtype));
    }
    std::vector<KernelCase> cases = std::move(table).Take();
    std::erase_if(cases, [](const KernelCase& other) { return !other.name.ends_with(",aligned"); });
    return cases;
  }();
  return kCases;
}

const std::vector<KernelCase>& LayoutCases() {
  static const std::vector<KernelCase> kCases = [] {
    CaseTable table;
    AddLayout(table, "dense_with_a_scalar", DType::kFloat32, {3, 1709}, {1709, 1}, {0, 0});
    AddLayout(table, "shorter_than_a_pack", DType::kBFloat16, {5}, {1}, {2});
    AddLayout(table, "row_and_column", DType::kFloat64, {67, 18}, {0, 1}, {1, 0});
    AddLayout(table, "odd_rows", DType::kInt16, {150, 7}, {7, 1}, {0, 1});
    AddLayout(table, "transposed", DType::kUInt8, {3, 5, 16}, {1, 3, 15}, {170, 17, 1});
    std::vector<KernelCase> cases = std::move(table).Take();

    std::set<std::pair<int, int>> seen;
    for (const KernelCase& kernel_case : KernelCases()) {
      if (kernel_case.large || !kernel_case.name.starts_with(Map::kName)) continue;
      if (kernel_case.make().binding->steps.size() != 1) continue;
      bool is_new = false;
      ForEachKernel(kernel_case, [&](const Map& /*map*/, const cuda::MapLayout& layout) {
        is_new |= seen.emplace(layout.rank, layout.lanes).second;
      });
      if (is_new) cases.push_back(kernel_case);
    }
    return cases;
  }();
  return kCases;
}

std::vector<std::string> SourcesOf(const KernelCase& kernel_case) {
  std::vector<std::string> sources;
  ForEachKernel(kernel_case, [&](const Map& map, const cuda::MapLayout& layout) {
    sources.push_back(cuda::MapSource(map, layout));
  });
  return sources;
}

}  // namespace tensord::testing
