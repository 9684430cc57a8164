// Plain loops for the primitives that copy and convert, and that read rows by ids and offsets.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

template <typename T>
T Load(const std::byte* at) {
  T value;
  memcpy(&value, at, sizeof(T));
  return value;
}

class StepRunner {
 public:
  explicit StepRunner(StepData& data)
      : data_(data), step_(data.step()), x_(data.input(0)), y_(data.output(0)) {}

  std::optional<Fault> operator()(const StridedCopy& /*op*/) {
    for (size_t part = 0; part < step_.inputs.size(); ++part) {
      const View& from = step_.inputs[part];
      for (int64_t i = 0, count = from.size(); i < count; ++i) {
        memcpy(At(step_.outputs[part], i), data_.At(from, i), SizeOf(from.dtype));
      }
    }
    return std::nullopt;
  }

  std::optional<Fault> operator()(const Convert& /*op*/) {
    using Element = void (*)(std::byte*, const std::byte*);
    const Element convert = VisitDType(x_.dtype, [&]<typename From>(From) {
      return VisitDType(y_.dtype, []<typename To>(To) -> Element {
        return [](std::byte* to, const std::byte* from) {
          const To value = ConvertElement<To>(Load<From>(from));
          memcpy(to, &value, sizeof(To));
        };
      });
    });
    for (int64_t i = 0, count = x_.size(); i < count; ++i) convert(At(y_, i), At(x_, i));
    if (y_.size() != 0) data_.SetTolerance(0, 0, 0);
    return std::nullopt;
  }

  std::optional<Fault> operator()(const Affine& op) {
    for (int64_t i = 0, count = x_.size(); i < count; ++i) {
      VisitDType(x_.dtype, [&op, from = At(x_, i), to = At(y_, i)]<typename T>(T) {
        const T value = AffineElement(op, Load<T>(from));
        memcpy(to, &value, sizeof(T));
      });
    }
    if (y_.size() != 0) data_.SetTolerance(0, 0, 0);
    return std::nullopt;
  }

  std::optional<Fault> operator()(const GatherRows& op) {
    if (auto fault = CheckIds(op.padding)) return fault;
    if (y_.size() == 0) return std::nullopt;
    const int64_t width = y_.shape[1];
    for (int64_t i = 0; i < y_.shape[0]; ++i) {
      const int64_t id = Index(GatherRows::kIds, i);
      memset(At(y_, i * width), 0, width * SizeOf(y_.dtype));
      if (op.padding.Matches(id)) continue;
      memcpy(At(y_, i * width), At(x_, id * width), width * SizeOf(y_.dtype));
    }
    return std::nullopt;
  }

  std::optional<Fault> operator()(const GatherReduce& op) {
    if (op.has_offsets) {
      if (auto fault = FirstBadOffset(GatherReduce::kOffsets, true)) return fault;
    }
    if (auto fault = CheckIds(op.padding)) return fault;
    if (y_.size() == 0) return std::nullopt;
    const int64_t width = y_.shape[1];
    const int64_t per_bag = step_.inputs[GatherReduce::kIds].size() / y_.shape[0];
    const auto start = [&](int64_t bag) {
      return op.has_offsets ? Index(GatherReduce::kOffsets, bag) : bag * per_bag;
    };
    std::vector<Row> rows;
    for (int64_t bag = 0; bag < y_.shape[0]; ++bag) {
      rows.clear();
      for (int64_t i = start(bag), end = start(bag + 1); i < end; ++i) {
        const int64_t id = Index(GatherReduce::kIds, i);
        if (op.padding.Matches(id)) continue;
        rows.push_back(
            {.values = At(x_, id * width),
             .weight = op.has_weights ? At(step_.inputs[op.weights_input()], i) : nullptr});
      }
      for (int64_t column = 0; column < width; ++column) {
        std::byte* to = At(y_, bag * width + column);
        if (kFloatTypes.contains(y_.dtype)) {
          ReduceFloats(op.reduction, rows, column * SizeOf(y_.dtype), to);
        } else {
          ReduceIntegers(op.reduction, rows, column * SizeOf(y_.dtype), to);
        }
      }
    }
    return std::nullopt;
  }

  std::optional<Fault> operator()(const PadSegments& /*op*/) {
    if (auto fault = FirstBadOffset(PadSegments::kOffsets, false)) return fault;
    if (y_.size() == 0) return std::nullopt;
    const int64_t length = y_.shape[1];
    for (int64_t row = 0; row < y_.shape[0]; ++row) {
      const int64_t start = Index(PadSegments::kOffsets, row);
      const int64_t used = std::min(length, Index(PadSegments::kOffsets, row + 1) - start);
      memset(At(y_, row * length), 0, length * SizeOf(y_.dtype));
      memcpy(At(y_, row * length), At(x_, start), used * SizeOf(y_.dtype));
    }
    return std::nullopt;
  }

 private:
  struct Row {
    const std::byte* values;
    const std::byte* weight;  // May be null.
  };

  std::byte* At(const View& view, int64_t element) {
    return data_.At(view, 0) + element * SizeOf(view.dtype);
  }

  int64_t Index(int input, int64_t i) {
    const View& view = step_.inputs[input];
    return view.dtype == DType::kInt32 ? Load<int32_t>(At(view, i)) : Load<int64_t>(At(view, i));
  }

  std::optional<Fault> CheckIds(Padding padding) {
    for (int64_t i = 0, count = step_.inputs[GatherRows::kIds].size(); i < count; ++i) {
      const int64_t id = Index(GatherRows::kIds, i);
      if (padding.Matches(id) || (id >= 0 && id < x_.shape[0])) continue;
      return Fault{.input = GatherRows::kIds, .position = i, .value = id};
    }
    return std::nullopt;
  }

  // Spelt out, since the kernels share OffsetIsBad.
  std::optional<Fault> FirstBadOffset(int input, bool exact_end) {
    const int64_t total = step_.inputs[input - 1].size();
    int64_t previous = 0;
    for (int64_t i = 0, count = step_.inputs[input].size(); i < count; ++i) {
      const int64_t value = Index(input, i);
      const int64_t lowest = exact_end && i == count - 1 ? total : previous;
      if (value < lowest || value > (i == 0 ? 0 : total)) {
        return Fault{.input = input, .position = i, .value = value, .previous = previous};
      }
      previous = value;
    }
    return std::nullopt;
  }

  void ReduceFloats(Reduction reduction, const std::vector<Row>& rows, size_t at, std::byte* to) {
    const DType dtype = y_.dtype;
    long double sum = 0;
    double magnitudes = 0;
    double largest = rows.empty() ? 0 : -INFINITY;
    for (const Row& row : rows) {
      const double value = LoadReal(dtype, row.values + at);
      const double term = row.weight == nullptr ? value : value * LoadReal(dtype, row.weight);
      sum += term;
      magnitudes += std::abs(term);
      if (value > largest || std::isnan(value)) largest = value;
    }
    if (reduction == Reduction::kMax) {
      StoreReal(dtype, largest, to);
      data_.SetTolerance(0, reduced_++, 0x1p-1074);
      return;
    }
    const size_t divisor = reduction == Reduction::kMean ? std::max<size_t>(rows.size(), 1) : 1;
    const auto result = static_cast<double>(sum / divisor);
    StoreReal(dtype, result, to);
    // What a sum in blocks may lose, however long the bag; then one step of the result's dtype.
    const double adding = 32 * std::min(Epsilon(dtype), Epsilon(DType::kFloat32)) * magnitudes;
    const double subnormal = dtype == DType::kFloat16 ? 0x1p-24 : 0;
    data_.SetTolerance(0, reduced_++,
                       0x1p-1074 + adding / static_cast<double>(divisor) +
                           std::max(Epsilon(dtype) * std::abs(result), subnormal));
  }

  void ReduceIntegers(Reduction reduction, const std::vector<Row>& rows, size_t at, std::byte* to) {
    const DType dtype = y_.dtype;
    const bool is_unsigned = kUnsignedTypes.contains(dtype);
    uint64_t result = 0;
    for (const Row& row : rows) {
      const auto value = static_cast<uint64_t>(LoadInteger(dtype, row.values + at));
      if (reduction != Reduction::kMax) {
        result += row.weight == nullptr ? value : value * LoadInteger(dtype, row.weight);
      } else if (&row == rows.data() ||
                 (is_unsigned ? value > result
                              : static_cast<int64_t>(value) > static_cast<int64_t>(result))) {
        result = value;
      }
    }
    if (reduction == Reduction::kMean && !rows.empty()) {
      result = is_unsigned ? result / rows.size() : static_cast<int64_t>(result) / std::ssize(rows);
    }
    memcpy(to, &result, SizeOf(dtype));
  }

  StepData& data_;
  const Step& step_;
  const View& x_;
  const View& y_;
  int64_t reduced_ = 0;
};

template <typename P>
void Loop(const P& op, StepData& data) {
  if (const std::optional<Fault> fault = StepRunner(data)(op)) data.Raise(*fault);
}

}  // namespace

void AddDenseReferences(ReferenceSet& references) {
  references.Add(Loop<StridedCopy>);
  references.Add(Loop<Convert>);
  references.Add(Loop<Affine>);
}

void AddIndexedReferences(ReferenceSet& references) {
  references.Add(Loop<GatherRows>);
  references.Add(Loop<GatherReduce>);
  references.Add(Loop<PadSegments>);
}

}  // namespace tensord::testing
