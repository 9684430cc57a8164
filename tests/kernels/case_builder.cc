#include "tests/kernels/case_builder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

constexpr std::byte kGuard{0xa5};
constexpr int64_t kGuardBytes = 64;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The bits of the numbers at which some conversion changes its mind, and of their neighbours.
std::vector<uint64_t> EdgeBits(DType dtype) {
  std::vector<double> edges = {0, 0.5, 1, 1.5, 6, 255.5, 65504, 65520, kInfinity, kNan};
  for (const int power :
       {-1022, -150, -149, -134, -126, -25, -24, -14, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 128}) {
    edges.push_back(std::ldexp(1, power));
  }
  // Ties of bfloat16, float16 and float32, which round down and up to even.
  for (const int bits : {8, 11, 24}) {
    for (const int power : {0, 30, 62}) {
      if (power == 0 || bits != 11) edges.push_back(std::ldexp(1 + std::ldexp(1, -bits), power));
    }
    edges.push_back(1 + std::ldexp(3, -bits));
  }
  edges.insert(edges.end(), {0x3p-25, 0x1.ffp127, 0x1.ffffffp127});

  std::vector<uint64_t> all;
  for (const double edge : edges) {
    for (const double value : {edge, -edge}) {
      uint64_t bits = 0;
      StoreReal(dtype, value, reinterpret_cast<std::byte*>(&bits));
      all.insert(all.end(), {bits - 1, bits, bits + 1});
    }
  }
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

}  // namespace

// SplitMix64, which gives the same numbers with every standard library.
uint64_t CaseBuilder::Next() {
  uint64_t z = state_ += 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

int64_t CaseBuilder::Below(int64_t limit) { return static_cast<int64_t>(Next() % limit); }

Numbers CaseBuilder::Ids(int64_t count, int64_t rows) {
  Numbers ids(count);
  for (int64_t& id : ids) id = Below(rows);
  if (count >= 2) {
    ids.front() = rows - 1;
    ids.back() = 0;
  }
  return ids;
}

Numbers CaseBuilder::Offsets(int64_t count, int64_t longest) {
  Numbers offsets = {0};
  for (int64_t i = 0; i < count; ++i) {
    offsets.push_back(offsets.back() + (i % 7 == 2 ? 0 : Below(longest + 1)));
  }
  return offsets;
}

View CaseBuilder::NewView(DType dtype, const Shape& shape) {
  const int slot = static_cast<int>(slots_.size());
  const int64_t odd = aligned_ ? 0 : 1 + 2 * (slot % 3);
  View view = {.slot = slot,
               .dtype = dtype,
               .shape = shape,
               .strides = DenseStrides(shape),
               .offset = kGuardBytes / static_cast<int64_t>(SizeOf(dtype)) + odd};
  slots_.emplace_back(view.byte_offset() + view.bytes() + kGuardBytes, kGuard);
  binding_.slots.push_back({.bytes = slots_.back().size()});
  return view;
}

View CaseBuilder::Input(DType dtype, const Shape& shape, Values values) {
  View view = NewView(dtype, shape);
  ++binding_.num_inputs;
  const size_t size = SizeOf(dtype);
  const std::vector<uint64_t> edges = EdgeBits(dtype);
  const bool any_bits =
      values == Values::kSpecial || (values != Values::kPositive && !kFloatTypes.contains(dtype));
  std::byte* at = slots_.back().data() + view.byte_offset();
  for (int64_t i = 0, count = view.size(); i < count; ++i, at += size) {
    uint64_t bits = Next();
    const double unit = static_cast<double>(bits >> 11) * 0x1p-53;
    if (dtype == DType::kBool) {
      *at = static_cast<std::byte>(bits & 1);
    } else if (values == Values::kSpecial && i % 4 == 3) {
      StoreReal(dtype, unit * 600 - 300, at);
    } else if (any_bits) {
      if (values == Values::kSpecial && i % 2 == 0) bits = edges[i / 2 % edges.size()];
      memcpy(at, &bits, size);
    } else if (values == Values::kSprinkled && bits % 64 < 3) {
      StoreReal(dtype, bits % 64 == 0 ? kNan : (bits % 64 == 1 ? kInfinity : -kInfinity), at);
    } else {
      StoreReal(dtype, values == Values::kPositive ? 1 + 2 * unit : 8 * unit - 4, at);
    }
  }
  return view;
}

View CaseBuilder::Index(DType dtype, const Numbers& numbers) {
  View view = NewView(dtype, {std::ssize(numbers)});
  ++binding_.num_inputs;
  const size_t size = SizeOf(dtype);
  std::byte* at = slots_.back().data() + view.byte_offset();
  for (size_t i = 0; i < numbers.size(); ++i) memcpy(at + i * size, &numbers[i], size);
  return view;
}

void CaseBuilder::AddStep(const Primitive& primitive, const std::vector<View>& inputs,
                          const std::vector<View>& outputs) {
  Step step = {.primitive = primitive,
               .inputs = inputs,
               .outputs = outputs,
               .origin = absl::StrCat("step", binding_.steps.size())};
  for (const View& input : inputs) {
    step.labels.push_back(
        {.name = absl::StrCat("input", step.labels.size()), .shape = input.shape});
    binding_.work_bytes += input.bytes();
  }
  for (const View& output : outputs) {
    binding_.work_bytes += output.bytes();
    const auto is_same = [&](const View& input) { return input.slot == output.slot; };
    if (std::ranges::none_of(inputs, is_same)) binding_.outputs.push_back(output);
  }
  binding_.steps.push_back(std::move(step));
}

View CaseBuilder::Apply(const Primitive& primitive, const std::vector<View>& inputs, DType dtype,
                        const Shape& shape) {
  View output = NewView(dtype, shape);
  AddStep(primitive, inputs, {output});
  return output;
}

void CaseBuilder::ApplyInPlace(const Primitive& primitive, const View& view) {
  AddStep(primitive, {view}, {view});
}

View CaseBuilder::Copy(const std::vector<View>& parts, bool one_slot) {
  std::vector<View> outputs;
  if (one_slot) {
    int64_t total = 0;
    for (const View& part : parts) total += part.size();
    View next = NewView(parts[0].dtype, {total});
    for (const View& part : parts) {
      next.shape = part.shape;
      next.strides = DenseStrides(part.shape);
      outputs.push_back(next);
      next.offset += part.size();
    }
  } else {
    for (const View& part : parts) outputs.push_back(NewView(part.dtype, part.shape));
  }
  AddStep(StridedCopy{}, parts, outputs);
  return outputs[0];
}

KernelCase::Data CaseBuilder::Finish() && {
  for (size_t i = binding_.num_inputs; i < slots_.size(); ++i) {
    binding_.allocated_bytes += slots_[i].size();
  }
  return {.binding = std::make_shared<const Binding>(std::move(binding_)),
          .slots = std::move(slots_)};
}

void CaseTable::AddBoth(const std::string& name, const Build& build, bool large) {
  for (const bool aligned : {false, true}) {
    // From the name, so that a new case leaves the data of the others alone.
    uint64_t seed = aligned ? 1 : 0;
    for (const char letter : name) seed = seed * 131 + static_cast<uint8_t>(letter);
    cases_.push_back({.name = aligned ? name + ",aligned" : name, .large = large, .make = [=] {
                        CaseBuilder builder(seed, aligned);
                        build(builder);
                        return std::move(builder).Finish();
                      }});
  }
}

const std::vector<KernelCase>& KernelCases() {
  static const absl::NoDestructor<std::vector<KernelCase>> kCases([] {
    CaseTable table;
    AddDenseCases(table);
    AddIndexedCases(table);
    AddCheckCases(table);
    AddContractionCases(table);
    AddMapCases(table);
    AddMovementCases(table);
    AddRandomCases(table);
    AddReductionCases(table);
    AddRowCases(table);
    AddSpatialCases(table);
    return std::move(table).Take();
  }());
  return *kCases;
}

const std::vector<KernelCase>& HostCases() {
  static const absl::NoDestructor<std::vector<KernelCase>> kCases([] {
    CaseTable table;
    AddPackedCases(table);
    std::vector<KernelCase> cases = std::move(table).Take();
    cases.insert(cases.begin(), KernelCases().begin(), KernelCases().end());
    return cases;
  }());
  return *kCases;
}

}  // namespace tensord::testing
