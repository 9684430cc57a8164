// Plain loops for the primitives that work on rows.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/graph/primitives/nearest.h"
#include "kernels/graph/primitives/quantized_rows.h"
#include "kernels/graph/primitives/ragged.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

bool IdsAreGood(StepData& data, Padding padding) {
  for (int64_t i = 0, count = data.input(GatherRows::kIds).size(); i < count; ++i) {
    const int64_t id = data.Integer(GatherRows::kIds, i);
    if (padding.Matches(id) || (id >= 0 && id < data.input(0).shape[0])) continue;
    data.Raise({.input = GatherRows::kIds, .position = i, .value = id});
    return false;
  }
  return true;
}

// Spelt out, since the kernels share OffsetIsBad.
bool OffsetsAreGood(StepData& data, int input, bool exact_end) {
  const int64_t total = data.input(input - 1).size();
  int64_t previous = 0;
  for (int64_t i = 0, count = data.input(input).size(); i < count; ++i) {
    const int64_t value = data.Integer(input, i);
    const int64_t lowest = exact_end && i == count - 1 ? total : previous;
    if (value < lowest || value > (i == 0 ? 0 : total)) {
      data.Raise({.input = input, .position = i, .value = value, .previous = previous});
      return false;
    }
    previous = value;
  }
  return true;
}

// `used` elements of x from `from` on, and then zeros.
void WriteRow(StepData& data, int64_t row, int64_t from, int64_t used) {
  const View& y = data.output(0);
  std::byte* to = data.At(y, row * y.shape[1]);
  memset(to, 0, y.shape[1] * SizeOf(y.dtype));
  if (used != 0) memcpy(to, data.At(data.input(0), from), used * SizeOf(y.dtype));
}

void GatherRowsLoop(const GatherRows& op, StepData& data) {
  const View& y = data.output(0);
  if (!IdsAreGood(data, op.padding) || y.size() == 0) return;
  for (int64_t i = 0; i < y.shape[0]; ++i) {
    const int64_t id = data.Integer(GatherRows::kIds, i);
    const bool pads = op.padding.Matches(id);
    WriteRow(data, i, pads ? 0 : id * y.shape[1], pads ? 0 : y.shape[1]);
  }
}

void PadSegmentsLoop(const PadSegments& /*op*/, StepData& data) {
  const View& y = data.output(0);
  if (!OffsetsAreGood(data, PadSegments::kOffsets, false) || y.size() == 0) return;
  for (int64_t row = 0; row < y.shape[0]; ++row) {
    const int64_t start = data.Integer(PadSegments::kOffsets, row);
    WriteRow(data, row, start,
             std::min(y.shape[1], data.Integer(PadSegments::kOffsets, row + 1) - start));
  }
}

struct Row {
  const std::byte* values;  // Null for a row of zeros.
  const std::byte* weight;  // May be null.
};

struct Term {
  double value = 0;
  double magnitude = 0;  // Of what went into it.
};

Term ElementOf(const View& y, int bits, const std::byte* row, int64_t column) {
  if (row == nullptr) return {};
  if (bits == 0) {
    const double value = LoadReal(y.dtype, row + column * SizeOf(y.dtype));
    return {value, std::abs(value)};
  }
  const DType real = bits == 8 ? DType::kFloat32 : DType::kFloat16;
  const std::byte* trailer = row + y.shape[1] * bits / 8;
  const int code = std::to_integer<int>(row[column * bits / 8]) >> (column * bits % 8);
  const double scaled = (code % (1 << bits)) * LoadReal(real, trailer);
  const double bias = LoadReal(real, trailer + SizeOf(real));
  return {scaled + bias, std::abs(scaled) + std::abs(bias)};
}

void ReduceFloats(const GatherReduce& op, const std::vector<Row>& rows, int64_t at,
                  StepData& data) {
  const View& y = data.output(0);
  const double sign = op.reduction == Reduction::kMin ? -1 : 1;
  long double sum = 0;
  double magnitudes = 0;
  double largest = rows.empty() ? 0 : -INFINITY;
  for (const Row& row : rows) {
    const Term term = ElementOf(y, op.bits, row.values, at % y.shape[1]);
    const double weight = row.weight == nullptr ? 1 : LoadReal(y.dtype, row.weight);
    sum += term.value * weight;
    magnitudes += term.magnitude * std::abs(weight);
    if (sign * term.value > largest || std::isnan(term.value)) largest = sign * term.value;
  }
  if (Compares(op.reduction)) {
    const double reading = op.bits != 0 ? Epsilon(y.dtype) * magnitudes : 0;
    return data.SetReal(0, at, sign * largest, reading + 0x1p-1074);
  }
  const double count = std::max<double>(static_cast<double>(rows.size()), 1);
  double divisor = op.reduction == Reduction::kSum ? 1 : count;
  if (op.reduction == Reduction::kSqrt) divisor = std::sqrt(count);
  const auto result = static_cast<double>(sum / divisor);
  // What a sum in blocks may lose, however long the bag; then one step of the result's dtype.
  const double adding = 32 * std::min(Epsilon(y.dtype), Epsilon(DType::kFloat32)) * magnitudes;
  const double subnormal = y.dtype == DType::kFloat16 ? 0x1p-24 : 0x1p-1074;
  data.SetReal(0, at, result,
               adding / divisor + std::max(Epsilon(y.dtype) * std::abs(result), subnormal));
}

template <typename Integer>
void ReduceIntegers(Reduction reduction, const std::vector<Row>& rows, int64_t at, StepData& data) {
  const View& y = data.output(0);
  const size_t offset = at % y.shape[1] * SizeOf(y.dtype);
  Integer result = 0;
  for (const Row& row : rows) {
    const Integer value = row.values == nullptr ? 0 : LoadInteger(y.dtype, row.values + offset);
    if (!Compares(reduction)) {
      const uint64_t weight = row.weight == nullptr ? 1 : LoadInteger(y.dtype, row.weight);
      result = static_cast<Integer>(result + value * weight);
    } else if (&row == rows.data() ||
               (reduction == Reduction::kMax ? value > result : value < result)) {
      result = value;
    }
  }
  if (reduction == Reduction::kMean && !rows.empty()) result /= static_cast<Integer>(rows.size());
  if (reduction == Reduction::kSqrt && rows.size() > 1) {
    result = static_cast<Integer>(static_cast<double>(result) / std::sqrt(rows.size()));
  }
  data.SetInteger(0, at, static_cast<int64_t>(result));
}

void ReduceBag(const GatherReduce& op, const std::vector<Row>& rows, int64_t bag, StepData& data) {
  const View& y = data.output(0);
  for (int64_t at = bag * y.shape[1]; at < (bag + 1) * y.shape[1]; ++at) {
    if (kFloatTypes.contains(y.dtype)) {
      ReduceFloats(op, rows, at, data);
    } else if (kUnsignedTypes.contains(y.dtype)) {
      ReduceIntegers<uint64_t>(op.reduction, rows, at, data);
    } else {
      ReduceIntegers<int64_t>(op.reduction, rows, at, data);
    }
  }
}

void GatherReduceLoop(const GatherReduce& op, StepData& data) {
  const View& w = data.input(GatherReduce::kTable);
  const View& y = data.output(0);
  if (op.has_offsets && !OffsetsAreGood(data, GatherReduce::kOffsets, true)) return;
  if (!IdsAreGood(data, op.padding) || y.size() == 0) return;
  const int64_t per_bag = data.input(GatherReduce::kIds).size() / y.shape[0];
  const auto start = [&](int64_t bag) {
    return op.has_offsets ? data.Integer(GatherReduce::kOffsets, bag) : bag * per_bag;
  };
  for (int64_t bag = 0; bag < y.shape[0]; ++bag) {
    std::vector<Row> rows;
    for (int64_t i = start(bag), end = start(bag + 1); i < end; ++i) {
      const int64_t id = data.Integer(GatherReduce::kIds, i);
      if (!op.padding.Matches(id)) {
        rows.push_back({data.At(w, id * w.shape[1]),
                        op.has_weights ? data.At(data.input(op.weights_input()), i) : nullptr});
      } else if (op.padding_counts) {
        rows.push_back({});
      }
    }
    ReduceBag(op, rows, bag, data);
  }
}

void SegmentReduceLoop(const SegmentReduce& op, StepData& data) {
  const View& x = data.input(0);
  for (int64_t segment = 0; segment < data.output(0).shape[0]; ++segment) {
    std::vector<Row> rows;
    for (int64_t i = data.Integer(1, segment); i < data.Integer(1, segment + 1); ++i) {
      rows.push_back({data.At(x, i * x.shape[1])});
    }
    ReduceBag({.reduction = op.reduction}, rows, segment, data);
  }
}

void SegmentSoftmaxLoop(const SegmentSoftmax& /*op*/, StepData& data) {
  for (int64_t segment = 0; segment + 1 < data.input(1).size(); ++segment) {
    const int64_t begin = data.Integer(1, segment);
    const int64_t end = data.Integer(1, segment + 1);
    double highest = -INFINITY;
    double sum = 0;
    for (int64_t i = begin; i < end; ++i) highest = std::max(highest, data.Real(0, i));
    for (int64_t i = begin; i < end; ++i) sum += std::exp(data.Real(0, i) - highest);
    for (int64_t i = begin; i < end; ++i) {
      const double y = std::exp(data.Real(0, i) - highest) / sum;
      data.SetReal(0, i, y, 24 * Epsilon(DType::kFloat32) * y);
    }
  }
}

void MoveSegmentsLoop(const MoveSegments& op, StepData& data) {
  const int64_t width = data.output(0).shape[1];
  const auto copy = [&](int64_t to, int64_t from) { WriteRow(data, to, from * width, width); };
  for (int64_t i = 0; op.move == SegmentMove::kPad && i < data.output(0).size(); ++i) {
    data.Copy(0, i, MoveSegments::kFill, 0);
  }
  for (int64_t segment = 0; segment + 1 < data.input(1).size(); ++segment) {
    const int64_t begin = data.Integer(1, segment);
    const int64_t length = data.Integer(1, segment + 1) - begin;
    for (int64_t i = 0; i < length; ++i) {
      switch (op.move) {
        case SegmentMove::kPad: copy(segment * op.length + i, begin + i); break;
        case SegmentMove::kUnpad: copy(begin + i, segment * op.length + i); break;
        case SegmentMove::kReverse: copy(begin + i, begin + length - 1 - i); break;
        case SegmentMove::kExpand: copy(begin + i, segment); break;
      }
    }
  }
}

// Shares the choice of scale and bias with the kernels; the service tests check that by itself.
void QuantizeRowsLoop(const QuantizeRows& op, StepData& data) {
  const View& y = data.output(0);
  const int64_t width = data.input(0).shape[1];
  const DType real = op.bits == 8 ? DType::kFloat32 : DType::kFloat16;
  for (int64_t row = 0; row < y.shape[0]; ++row) {
    std::vector<float> x(width);
    for (int64_t i = 0; i < width; ++i) x[i] = static_cast<float>(data.Real(0, row * width + i));
    const bool has_nan = std::ranges::any_of(x, [](float value) { return std::isnan(value); });
    const RowCoding coding =
        x.empty() ? CodingFor(op.bits, 0, 0)
                  : CodingFor(op.bits, has_nan ? NAN : std::ranges::min(x), std::ranges::max(x));
    std::byte* to = data.At(y, row * y.shape[1]);
    memset(to, 0, y.shape[1]);
    for (int64_t i = 0; i < width; ++i) {
      const float code = std::nearbyint((x[i] - coding.scaling.bias) * coding.inverse);
      const int kept = code > 0 ? static_cast<int>(std::min(code, coding.top)) : 0;
      to[i * op.bits / 8] |= static_cast<std::byte>(kept << (i * op.bits % 8));
    }
    StoreReal(real, coding.scaling.scale, to + width * op.bits / 8);
    StoreReal(real, coding.scaling.bias, to + width * op.bits / 8 + SizeOf(real));
  }
}

double ScoreOf(Metric metric, const double* row, const double* query, int64_t width) {
  double dot = 0;
  double row_squares = 0;
  double query_squares = 0;
  double distance = 0;
  for (int64_t i = 0; i < width; ++i) {
    dot += row[i] * query[i];
    row_squares += row[i] * row[i];
    query_squares += query[i] * query[i];
    distance += (row[i] - query[i]) * (row[i] - query[i]);
  }
  if (metric == Metric::kL2) return std::sqrt(distance);
  const double norms = std::sqrt(row_squares * query_squares);
  return metric == Metric::kDot || norms == 0 ? dot : dot / norms;
}

// The ids must be the same, so the cases have no scores that rounding could put out of order.
void NearestLoop(const Nearest& op, StepData& data) {
  const auto read = [&](int input) {
    std::vector<double> values(data.input(input).size());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = data.Real(input, i);
    return values;
  };
  const std::vector<double> table = read(Nearest::kTable);
  const std::vector<double> queries = read(Nearest::kQueries);
  const int64_t rows = data.input(Nearest::kTable).shape[0];
  const int64_t width = data.input(Nearest::kTable).shape[1];
  const int64_t excluded = data.input(Nearest::kExclude).shape[1];
  const int64_t k = data.output(0).shape[1];
  const bool lowest_first = op.metric == Metric::kL2;
  for (int64_t q = 0; q < data.output(0).shape[0]; ++q) {
    std::vector<double> scores(rows);
    for (int64_t r = 0; r < rows; ++r) {
      scores[r] = ScoreOf(op.metric, table.data() + r * width, queries.data() + q * width, width);
    }
    std::vector<int64_t> order(rows);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 0; i < excluded; ++i) {
      std::erase(order, data.Integer(Nearest::kExclude, q * excluded + i));
    }
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      const double low = scores[lowest_first ? a : b];
      const double high = scores[lowest_first ? b : a];
      return low < high || (std::isnan(high) && !std::isnan(low));
    });
    order.resize(k, -1);
    for (int64_t i = 0; i < k; ++i) {
      const double score = order[i] >= 0 ? scores[order[i]] : lowest_first ? INFINITY : -INFINITY;
      data.SetReal(Nearest::kScores, q * k + i, score,
                   8 * Epsilon(data.output(0).dtype) * (std::abs(score) + 1e-9));
      data.SetInteger(Nearest::kRowIds, q * k + i, order[i]);
    }
  }
}

}  // namespace

void AddRowReferences(ReferenceSet& references) {
  references.Add(GatherRowsLoop);
  references.Add(GatherReduceLoop);
  references.Add(PadSegmentsLoop);
  references.Add(SegmentReduceLoop);
  references.Add(SegmentSoftmaxLoop);
  references.Add(MoveSegmentsLoop);
  references.Add(QuantizeRowsLoop);
  references.Add(NearestLoop);
}

}  // namespace tensord::testing
