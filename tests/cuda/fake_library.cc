#include "tests/cuda/fake_library.h"

#include <cstring>
#include <numeric>

#include "kernels/tensor/element.h"

namespace tensord::testing {
namespace {

using cuda::Correlation;
using cuda::Gemm;
using Arguments = cuda::LibraryCall::Arguments;
using Mode = FakeLibraryMode;
using Sums = std::vector<double>;

constexpr size_t kWorkspaceBytes = 1000;

struct Extents {
  DType dtype, out_dtype;
  int64_t a, b, out;       // In elements.
  int64_t bias, bias_run;  // Its size, and how many neighbouring results share an element.
  cuda::Finishing finishing;
};

Extents ExtentsOf(const Gemm& gemm) {
  const auto extent = [&](const Gemm::Matrix& m) {
    return (gemm.batch - 1) * m.batch_stride + (m.columns - 1) * m.leading + m.rows;
  };
  return {
      gemm.dtype, gemm.out_dtype, extent(gemm.a), extent(gemm.b), extent(gemm.out), gemm.out.rows,
      1,          gemm.finishing};
}

int64_t Count(const Correlation& p, const std::array<int, 5>& sizes, int from = 0) {
  return std::accumulate(sizes.begin() + from, sizes.begin() + p.rank, int64_t{1},
                         std::multiplies<>());
}

Extents ExtentsOf(const Correlation& p) {
  return {p.dtype,
          p.dtype,
          Count(p, p.backward ? p.features : p.image),
          Count(p, p.filter),
          Count(p, p.backward ? p.image : p.features),
          p.filter[0],
          p.channels_last ? 1 : Count(p, p.features, 2),
          p.finishing};
}

// What the real ones refuse, or would go wrong with.
bool IsValid(const Gemm& g, const Arguments& at) {
  const auto fits = [](const Gemm::Matrix& m, const std::byte* address) {
    return m.leading >= m.rows && reinterpret_cast<uintptr_t>(address) % m.alignment == 0;
  };
  const auto rows = [](const Gemm::Matrix& m) { return m.transposed ? m.columns : m.rows; };
  const auto columns = [](const Gemm::Matrix& m) { return m.transposed ? m.rows : m.columns; };
  return fits(g.a, at.a) && fits(g.b, at.b) && fits(g.out, at.out) && !g.out.transposed &&
         rows(g.a) == g.out.rows && columns(g.b) == g.out.columns && columns(g.a) == rows(g.b);
}

bool IsValid(const Correlation& p, const Arguments& at) {
  for (int axis = 2; axis < p.rank; ++axis) {
    const int reach = (p.filter[axis] - 1) * p.dilations[axis - 2] + 1;
    const int room = p.image[axis] + 2 * p.pads[axis - 2] - reach;
    if (p.features[axis] != room / p.strides[axis - 2] + 1) return false;
  }
  const auto aligned = [](const std::byte* address) {
    return reinterpret_cast<uintptr_t>(address) % 16 == 0;
  };
  if (p.finishing.any() && (p.backward || p.rank != 4 || !p.finishing.bias)) return false;
  return p.image[1] == p.filter[1] * p.groups && p.features[1] == p.filter[0] && aligned(at.a) &&
         aligned(at.b) && aligned(at.out);
}

void Accumulate(const Gemm& g, const Sums& a, const Sums& b, bool wrong, Sums& out) {
  const int64_t depth = g.a.transposed ? g.a.rows : g.a.columns;
  for (int64_t n = 0; n < g.batch; ++n) {
    const auto at = [&](const Gemm::Matrix& m, int64_t row, int64_t column) {
      if (m.transposed) std::swap(row, column);
      return (wrong ? 0 : n) * m.batch_stride + column * m.leading + row;
    };
    for (int64_t column = 0; column < g.out.columns; ++column) {
      for (int64_t row = 0; row < g.out.rows; ++row) {
        for (int64_t k = 0; k < depth; ++k) {
          out[at(g.out, row, column)] += a[at(g.a, row, k)] * b[at(g.b, k, column)];
        }
      }
    }
  }
}

// The place within a channel of the image that a tap joins with a place of the features, or -1.
int64_t Joined(const Correlation& p, int64_t place, int64_t tap, bool wrong) {
  int64_t joined = 0;
  for (int64_t axis = p.rank - 1, stride = 1; axis >= 2; stride *= p.image[axis--]) {
    const int64_t at = place % p.features[axis] * p.strides[axis - 2] - p.pads[axis - 2] +
                       tap % p.filter[axis] * (wrong ? 1 : p.dilations[axis - 2]);
    if (at < 0 || at >= p.image[axis]) return -1;
    joined += at * stride;
    place /= p.features[axis];
    tap /= p.filter[axis];
  }
  return joined;
}

// Where an element lies that would be at `index` with the channels first.
int64_t Stored(const Correlation& p, const std::array<int, 5>& sizes, int64_t index) {
  if (!p.channels_last) return index;
  const int64_t area = int64_t{sizes[2]} * sizes[3];
  return (index / area / sizes[1] * area + index % area) * sizes[1] + index / area % sizes[1];
}

void Accumulate(const Correlation& p, const Sums& a, const Sums& b, bool wrong, Sums& out) {
  const int64_t places = Count(p, p.features, 2);
  const int64_t taps = Count(p, p.filter, 2);
  const int64_t area = Count(p, p.image, 2);
  for (int64_t feature = 0, end = Count(p, p.features); feature < end; ++feature) {
    const int64_t stored = Stored(p, p.features, feature);
    const int64_t filter = feature / places % p.filter[0];
    const int64_t first_channel = feature / places / p.filter[0] * p.image[1] +
                                  filter / (p.filter[0] / p.groups) * p.filter[1];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t joined = Joined(p, feature % places, tap, wrong);
      for (int64_t channel = 0; joined >= 0 && channel < p.filter[1]; ++channel) {
        const int64_t pixel = Stored(p, p.image, (first_channel + channel) * area + joined);
        const double weight = b[Stored(p, p.filter, (filter * p.filter[1] + channel) * taps + tap)];
        out[p.backward ? pixel : stored] += a[p.backward ? stored : pixel] * weight;
      }
    }
  }
}

Sums Read(DType dtype, const std::byte* from, int64_t count, bool as_tf32) {
  Sums values(count);
  VisitDType(dtype, [&](auto element) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&element, from + i * sizeof(element), sizeof(element));
      values[i] = ConvertElement<double>(element);
    }
  });
  if (!as_tf32 || dtype != DType::kFloat32) return values;
  for (double& value : values) {
    value = BitCast<float>((BitCast<uint32_t>(static_cast<float>(value)) + 0x1000) & ~0x1fffU);
  }
  return values;
}

void Compute(const cuda::LibraryProblem& problem, const Extents& extents, const Arguments& at,
             Mode mode) {
  const Sums a = Read(extents.dtype, at.a, extents.a, mode == Mode::kRoundsToTf32);
  const Sums b = Read(extents.dtype, at.b, extents.b, mode == Mode::kRoundsToTf32);
  Sums out(extents.out);
  std::visit([&](const auto& p) { Accumulate(p, a, b, mode == Mode::kIgnoresBatchStrides, out); },
             problem);
  const cuda::Finishing& finishing = extents.finishing;
  const Sums bias = Read(extents.out_dtype, at.bias, finishing.bias ? extents.bias : 0, false);
  const Sums addend = Read(extents.out_dtype, at.addend, finishing.addend ? extents.out : 0, false);
  VisitDType(extents.out_dtype, [&](auto element) {
    for (size_t i = 0; i < out.size(); ++i) {
      double y = at.alpha * out[i];
      if (finishing.bias) y += bias[i / extents.bias_run % bias.size()];
      if (finishing.addend) y += addend[i];
      if (finishing.relu && (mode == Mode::kRectifiesNan ? !(y > 0) : y < 0)) y = 0;
      element = ConvertElement<decltype(element)>(y);
      std::memcpy(at.out + i * sizeof(element), &element, sizeof(element));
    }
  });
  std::memset(at.workspace, 0x5a, kWorkspaceBytes);
}

class FakeLibrary final : public cuda::Library {
 public:
  FakeLibrary(Mode mode, EnqueueFakeCall enqueue) : mode_(mode), enqueue_(std::move(enqueue)) {}

  absl::StatusOr<std::unique_ptr<cuda::LibraryCall>> Prepare(const cuda::LibraryProblem& problem,
                                                             cuda::Stream /*stream*/) override {
    if (mode_ == Mode::kTakesNothing) return nullptr;
    const bool finishes = std::visit([](const auto& p) { return p.finishing.any(); }, problem);
    if (mode_ == Mode::kCannotFinish && finishes) return nullptr;
    return std::make_unique<Call>(*this, problem);
  }

 private:
  class Call final : public cuda::LibraryCall {
   public:
    Call(const FakeLibrary& library, const cuda::LibraryProblem& problem)
        : library_(library), problem_(problem) {}

    size_t workspace_bytes() const override { return kWorkspaceBytes; }

    absl::Status Enqueue(const Arguments& at, cuda::Stream stream) const override {
      if (!std::visit([&](const auto& p) { return IsValid(p, at); }, problem_) ||
          reinterpret_cast<uintptr_t>(at.workspace) % 256 != 0) {
        return absl::InternalError("the call is not valid");
      }
      const Extents extents = std::visit([](const auto& p) { return ExtentsOf(p); }, problem_);
      const Mode mode = library_.mode_;
      if (mode == Mode::kFailsOnLargeOutputs && extents.out > kLargeFakeOutput) {
        return absl::InternalError("the execution failed");
      }
      const size_t size = SizeOf(extents.out_dtype);
      std::vector<Hazards::Access> uses = {{at.a, extents.a * SizeOf(extents.dtype), false},
                                           {at.b, extents.b * SizeOf(extents.dtype), false},
                                           {at.out, extents.out * size, true},
                                           {at.workspace, kWorkspaceBytes, true}};
      if (extents.finishing.bias) uses.push_back({at.bias, extents.bias * size, false});
      if (extents.finishing.addend) uses.push_back({at.addend, extents.out * size, false});
      library_.enqueue_(stream, std::move(uses), [problem = problem_, extents, at, mode] {
        Compute(problem, extents, at, mode);
      });
      return absl::OkStatus();
    }

   private:
    const FakeLibrary& library_;
    const cuda::LibraryProblem problem_;
  };

  const Mode mode_;
  const EnqueueFakeCall enqueue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<cuda::Library>> OpenFakeLibrary(FakeLibraryMode mode,
                                                               EnqueueFakeCall enqueue) {
  if (mode == Mode::kAbsent) return absl::NotFoundError("it is not emulated");
  return std::make_unique<FakeLibrary>(mode, std::move(enqueue));
}

}  // namespace tensord::testing
