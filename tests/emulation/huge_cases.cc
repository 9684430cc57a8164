#include "tests/emulation/huge_cases.h"

#include <algorithm>
#include <random>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/map.h"

namespace tensord::testing {
namespace {

constexpr int64_t kWidth = 4112;

// A prime, so that an offset that has wrapped at a power of two finds other bytes.
constexpr int64_t kPeriod = 4194301;

const std::vector<uint8_t>& Period() {
  static const std::vector<uint8_t> kBytes = [] {
    std::vector<uint8_t> bytes(kPeriod);
    std::ranges::generate(bytes, std::mt19937(1));  // NOLINT(bugprone-random-generator-seed)
    return bytes;
  }();
  return kBytes;
}

int Source(int64_t i) { return Period()[i % kPeriod]; }

// Builds and runs one step, each of whose operands has a slot of its own.
class Trial {
 public:
  Trial(TestGpu& gpu, const Primitive& primitive) : gpu_(gpu) {
    binding_.steps.push_back({.primitive = primitive, .origin = "huge"});
  }

  // Where 32-bit offsets wrap.
  int64_t limit() const { return int64_t{1} << (gpu_.emulated() ? 17 : 32); }
  int64_t size() const { return limit() + limit() / 64 + 3; }
  int64_t rows() const { return size() / kWidth; }

  // Null if there is no room, which Check reports.
  std::byte* Input(DType dtype, const Shape& shape) {
    binding_.steps[0].inputs.push_back(Allocate(dtype, shape));
    binding_.steps[0].labels.push_back({"input", shape});
    return slots_.back().get();
  }

  // Bytes that follow Source.
  View& SourceInput(const Shape& shape) {
    std::byte* memory = Input(DType::kUInt8, shape);
    const int64_t bytes = memory == nullptr ? 0 : NumElements(shape);
    for (int64_t at = 0; at < bytes; at += kPeriod) {
      gpu_.Copy(memory + at, Period().data(), std::min(kPeriod, bytes - at));
    }
    return binding_.steps[0].inputs.back();
  }

  void IndexInput(int64_t count, absl::FunctionRef<int64_t(int64_t)> entry) {
    std::vector<int64_t> entries(count);
    for (int64_t i = 0; i < count; ++i) entries[i] = entry(i);
    std::byte* memory = Input(DType::kInt64, {count});
    if (memory != nullptr) gpu_.Copy(memory, entries.data(), count * sizeof(int64_t));
  }

  // `expected` gives the output's elements, which are unsigned integers.
  absl::Status Check(DType dtype, const Shape& shape,
                     absl::FunctionRef<int64_t(int64_t)> expected) {
    binding_.steps[0].outputs = {Allocate(dtype, shape)};
    if (std::ranges::count(slots_, nullptr) > 0) {
      return absl::ResourceExhaustedError("the GPU has too little memory");
    }
    gpu_.Fill(slots_.back().get(), 0xa5, ByteSize(dtype, shape));
    if (absl::Status status = RunOnGpu(gpu_, binding_, slots_); !status.ok()) return status;

    constexpr int64_t kStretch = 16384, kSpread = 16;
    const int64_t count = NumElements(shape);
    const size_t element = SizeOf(dtype);
    std::vector<int64_t> middles = {limit() / 4, limit() / 2, limit()};
    for (int64_t i = 0; i <= kSpread; ++i) middles.push_back(count * i / kSpread);
    std::vector<uint8_t> bytes(2 * kStretch * element);
    for (const int64_t middle : middles) {
      const int64_t begin = std::clamp<int64_t>(middle - kStretch, 0, count);
      const int64_t end = std::min(middle + kStretch, count);
      gpu_.Copy(bytes.data(), slots_.back().get() + begin * element, (end - begin) * element);
      if (absl::Status status = gpu_.Finish(); !status.ok()) return status;
      for (int64_t i = begin; i < end; ++i) {
        int64_t value = 0;
        std::memcpy(&value, &bytes[(i - begin) * element], element);
        if (value == expected(i)) continue;
        return absl::InternalError(absl::StrCat("y[", i, "] is ", value, ", not ", expected(i)));
      }
    }
    return absl::OkStatus();
  }

 private:
  View Allocate(DType dtype, const Shape& shape) {
    slots_.push_back(gpu_.Allocate(ByteSize(dtype, shape)));
    return {static_cast<int>(slots_.size()) - 1, dtype, shape, DenseStrides(shape)};
  }

  TestGpu& gpu_;
  Binding binding_;
  std::vector<GpuMemory> slots_;
};

absl::Status Halve(TestGpu& gpu) {
  Trial trial(gpu, Affine{.scale = 0.5, .bias = 1, .wide = true});
  trial.SourceInput({trial.size()});
  return trial.Check(DType::kUInt8, {trial.size()}, [](int64_t i) { return Source(i) / 2 + 1; });
}

absl::Status Widen(TestGpu& gpu) {
  Trial trial(gpu, Convert{});
  trial.SourceInput({trial.size() / 2});
  return trial.Check(DType::kUInt16, {trial.size() / 2}, Source);
}

absl::Status AddPositions(TestGpu& gpu) {
  Map map;
  const int x = map.Add(MapInstruction::Input(DType::kUInt8, 0));
  const int position =
      map.Add(MapInstruction::Convert(DType::kUInt8, map.Add(MapInstruction::Position())));
  map.Add(MapInstruction::Apply(MapOp::kAdd, DType::kUInt8, x, position));
  Trial trial(gpu, map);
  View& view = trial.SourceInput({trial.rows(), kWidth});
  --view.shape[1];
  return trial.Check(DType::kUInt8, view.shape,
                     [](int64_t i) { return (Source(i + i / (kWidth - 1)) + i) % 256; });
}

absl::Status DropLastColumn(TestGpu& gpu) {
  Trial trial(gpu, StridedCopy{});
  View& view = trial.SourceInput({trial.rows(), kWidth});
  --view.shape[1];
  return trial.Check(DType::kUInt8, view.shape,
                     [](int64_t i) { return Source(i + i / (kWidth - 1)); });
}

absl::Status SwapAxes(TestGpu& gpu) {
  Trial trial(gpu, StridedCopy{});
  View& view = trial.SourceInput({trial.rows(), 2, kWidth / 2});
  std::swap(view.shape[1], view.shape[2]);
  std::swap(view.strides[1], view.strides[2]);
  return trial.Check(DType::kUInt8, view.shape, [](int64_t i) {
    const int64_t column = i % kWidth;
    return Source(i - column + column % 2 * (kWidth / 2) + column / 2);
  });
}

absl::Status ReverseRows(TestGpu& gpu) {
  Trial trial(gpu, GatherRows{});
  const auto id = [&](int64_t i) { return trial.rows() - 1 - i; };
  trial.SourceInput({trial.rows(), kWidth});
  trial.IndexInput(trial.rows(), id);
  return trial.Check(DType::kUInt8, {trial.rows(), kWidth},
                     [&](int64_t i) { return Source(id(i / kWidth) * kWidth + i % kWidth); });
}

absl::Status PadRows(TestGpu& gpu) {
  constexpr int64_t kLength = kWidth - 3;
  Trial trial(gpu, PadSegments{});
  trial.SourceInput({trial.size()});
  trial.IndexInput(trial.rows() + 1, [](int64_t i) { return i * kLength; });
  return trial.Check(DType::kUInt8, {trial.rows(), kWidth}, [](int64_t i) {
    return i % kWidth < kLength ? Source(i / kWidth * kLength + i % kWidth) : 0;
  });
}

absl::Status AddMirroredRows(TestGpu& gpu) {
  Trial trial(gpu, GatherReduce{});
  const auto id = [&](int64_t i) { return i % 2 == 0 ? i / 2 : trial.rows() - 1 - i / 2; };
  trial.SourceInput({trial.rows(), kWidth});
  trial.IndexInput(2 * trial.rows(), id);
  return trial.Check(DType::kUInt8, {trial.rows(), kWidth}, [&](int64_t i) {
    const auto term = [&](int n) { return Source(id(i / kWidth * 2 + n) * kWidth + i % kWidth); };
    return (term(0) + term(1)) % 256;
  });
}

// One bag, whose ids are 0 but for the last.
absl::Status SumOneBag(TestGpu& gpu, int32_t last) {
  Trial trial(gpu, GatherReduce{});
  const int64_t count = trial.size() / 2;
  const int64_t table[] = {3, 1000};
  if (std::byte* w = trial.Input(DType::kInt64, {2, 1})) gpu.Copy(w, table, sizeof(table));
  if (std::byte* ids = trial.Input(DType::kInt32, {count})) {
    gpu.Fill(ids, 0, count * sizeof(last));
    gpu.Copy(ids + (count - 1) * sizeof(last), &last, sizeof(last));
  }
  absl::Status status =
      trial.Check(DType::kInt64, {1, 1}, [&](int64_t) { return 3 * (count - 1) + 1000; });
  if (last == 1 || absl::IsResourceExhausted(status)) return status;
  if (absl::StrContains(status.message(), absl::StrCat("[", count - 1, "] is ", last))) {
    return absl::OkStatus();
  }
  return absl::InternalError(absl::StrCat("the last id is bad, but got ", status.ToString()));
}

}  // namespace

std::vector<HugeCase> HugeCases() {
  return {{"huge/affine", Halve},
          {"huge/convert", Widen},
          {"huge/map", AddPositions},
          {"huge/strided_copy/rows", DropLastColumn},
          {"huge/strided_copy/transposed", SwapAxes},
          {"huge/gather_rows", ReverseRows},
          {"huge/pad_segments", PadRows},
          {"huge/gather_reduce/many_bags", AddMirroredRows},
          {"huge/gather_reduce/one_bag", [](TestGpu& gpu) { return SumOneBag(gpu, 1); }},
          {"huge/gather_reduce/bad_last_id", [](TestGpu& gpu) { return SumOneBag(gpu, 2); }}};
}

}  // namespace tensord::testing
