// The primitives that work along an axis, as plain loops in long double or 64-bit integers.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/graph/primitives/reduction.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

// It holds every int64 and uint64 exactly, so comparisons need only this type.
using Wide = long double;
using Line = std::vector<Wide>;

Wide Read(const StepData& data, int64_t element) {
  const DType dtype = data.input(0).dtype;
  if (kFloatTypes.contains(dtype)) return data.Real(0, element);
  const int64_t bits = data.Integer(0, element);
  if (dtype == DType::kUInt64) return static_cast<Wide>(static_cast<uint64_t>(bits));
  return static_cast<Wide>(bits);
}

bool IsReal(const StepData& data) { return kFloatTypes.contains(data.input(0).dtype); }
double Ulp(const StepData& data) { return Epsilon(data.input(0).dtype); }

// Calls visit(line, its number, the place of its first element, the distance between them).
void ForEachLine(const StepData& data,
                 const std::function<void(const Line&, int64_t, int64_t, int64_t)>& visit) {
  const Shape& shape = data.input(0).shape;
  const int64_t inner = shape.size() > 2 ? shape[2] : 1;
  Line line(shape[1]);
  for (int64_t number = 0; number < shape[0] * inner; ++number) {
    const int64_t first = number / inner * shape[1] * inner + number % inner;
    for (int64_t j = 0; j < shape[1]; ++j) line[j] = Read(data, first + j * inner);
    visit(line, number, first, inner);
  }
}

// A running result, and how far off it may be.
class Running {
 public:
  Running(const StepData& data, JoinOp op) : real_(IsReal(data)), op_(op) {
    const Wide infinity = INFINITY;
    if (op == JoinOp::kProduct) value_ = 1;
    if (op == JoinOp::kMin) value_ = real_ ? infinity : Wide{INT64_MAX};
    if (op == JoinOp::kMax || op == JoinOp::kLogSumExp)
      value_ = real_ ? -infinity : Wide{INT64_MIN};
  }

  void Add(Wide x) {
    const auto bits = [](Wide number) {
      return static_cast<uint64_t>(static_cast<int64_t>(number));
    };
    ++count_;
    magnitude_ += std::abs(x);
    if (std::isnan(x) || std::isnan(value_)) {
      value_ = NAN;
    } else if (op_ == JoinOp::kSum) {
      value_ = real_ ? value_ + x : static_cast<int64_t>(bits(value_) + bits(x));
    } else if (op_ == JoinOp::kProduct) {
      value_ = real_ ? value_ * x : static_cast<int64_t>(bits(value_) * bits(x));
    } else if (op_ == JoinOp::kMin) {
      value_ = std::min(value_, x);
    } else {
      const Wide high = std::max(value_, x);
      const bool adds = op_ == JoinOp::kLogSumExp && std::isfinite(high);
      value_ = adds ? high + std::log(std::exp(value_ - high) + std::exp(x - high)) : high;
    }
  }

  // `ulp` is that of the type that a kernel accumulates in.
  void Write(StepData& data, int64_t element, double ulp, Wide divisor = 1) const {
    if (!real_) return data.SetInteger(0, element, static_cast<int64_t>(value_));
    Wide error = 0;
    if (op_ == JoinOp::kSum) error = 8 * magnitude_ * ulp;
    if (op_ == JoinOp::kProduct) error = count_ * std::abs(value_) * ulp;
    if (op_ == JoinOp::kLogSumExp) error = (count_ + 4) * (1 + std::abs(value_)) * ulp;
    if (error > 0) error += std::abs(value_) * Ulp(data);
    data.SetReal(0, element, static_cast<double>(value_ / divisor),
                 static_cast<double>(error / divisor));
  }

 private:
  bool real_;
  JoinOp op_;
  Wide value_ = 0;
  Wide magnitude_ = 0;
  int64_t count_ = 0;
};

void Reduce(const ReduceAxis& op, StepData& data) {
  constexpr JoinOp kJoins[] = {JoinOp::kSum, JoinOp::kSum, JoinOp::kProduct, JoinOp::kMax,
                               JoinOp::kMin};
  ForEachLine(data, [&](const Line& line, int64_t number, int64_t, int64_t) {
    Running fold(data, kJoins[static_cast<int>(op.op)]);
    for (const Wide x : line) {
      fold.Add(op.summand == Summand::kSquare ? x * x
               : op.summand == Summand::kAbs  ? std::abs(x)
                                              : x);
    }
    fold.Write(data, number, IsReal(data) ? Ulp(data) : 0,
               op.op == FoldOp::kMean ? line.size() : 1);
  });
}

bool Below(Wide x, Wide y) { return !std::isnan(x) && (std::isnan(y) || x < y); }

void ArgReduce(const ArgReduceAxis& op, StepData& data) {
  const Wide sign = op.largest ? 1 : -1;
  ForEachLine(data, [&](const Line& line, int64_t number, int64_t, int64_t) {
    int64_t best = 0;
    for (int64_t j = 1; j < std::ssize(line); ++j) {
      const Wide old = sign * line[best];
      if (op.last ? !Below(sign * line[j], old) : Below(old, sign * line[j])) best = j;
    }
    data.SetInteger(0, number, best);
  });
}

void Scan(const ScanAxis& op, StepData& data) {
  ForEachLine(data, [&](const Line& line, int64_t, int64_t first, int64_t stride) {
    Running running(data, op.op);
    for (int64_t i = 0; i < std::ssize(line); ++i) {
      const int64_t j = op.reverse ? std::ssize(line) - 1 - i : i;
      if (!op.exclusive) running.Add(line[j]);
      running.Write(data, first + j * stride, Epsilon(DType::kFloat64) * std::sqrt(i + 1));
      if (op.exclusive) running.Add(line[j]);
    }
  });
}

void Softmax(const SoftmaxAxis& op, StepData& data) {
  ForEachLine(data, [&](const Line& line, int64_t, int64_t first, int64_t stride) {
    const Wide largest = *std::ranges::max_element(line, Below);
    Wide sum = 0;
    for (const Wide x : line) sum += std::exp(x - largest);
    for (int64_t j = 0; j < std::ssize(line); ++j) {
      const Wide shifted = line[j] - largest;
      const auto y =
          static_cast<double>(op.log ? shifted - std::log(sum) : std::exp(shifted) / sum);
      // The subtraction rounds too, and the power magnifies that.
      const double size = op.log ? 1 + std::abs(y) : y * (1 - std::max<double>(shifted, -100) / 8);
      data.SetReal(0, first + j * stride, y, 8 * Ulp(data) * size + 2e-38);
    }
  });
}

void Normalize(const NormalizeRows& op, StepData& data) {
  const size_t inputs = data.step().inputs.size();
  ForEachLine(data, [&](const Line& line, int64_t row, int64_t first, int64_t) {
    const int64_t length = std::ssize(line);
    Wide mean = 0;
    if (op.norm == Norm::kStandard) mean = std::accumulate(line.begin(), line.end(), mean) / length;
    Wide squares = 0;
    for (const Wide x : line) squares += (x - mean) * (x - mean);
    Wide inverse = 1 / std::sqrt(squares / length + op.epsilon);
    if (op.norm == Norm::kUnitLength) inverse = squares == 0 ? 1 : 1 / std::sqrt(squares);
    for (int64_t j = 0; j < length; ++j) {
      Wide scale = 1;
      Wide bias = 0;
      if (inputs > NormalizeRows::kScale) {
        const Shape& shape = data.input(NormalizeRows::kScale).shape;
        const int64_t channel = row % shape[0] * shape[1] + j / (length / shape[1]);
        scale = data.Real(NormalizeRows::kScale, channel);
        if (inputs > NormalizeRows::kBias) bias = data.Real(NormalizeRows::kBias, channel);
      }
      const Wide unit = (line[j] - mean) * inverse;
      const auto size =
          static_cast<double>((1 + std::abs(unit)) * std::abs(scale) + std::abs(bias));
      data.SetReal(0, first + j, static_cast<double>(unit * scale + bias), 8 * Ulp(data) * size);
    }
    if (data.step().outputs.size() == 1) return;
    data.SetReal(1, row, static_cast<double>(mean),
                 static_cast<double>(4 * Ulp(data) * (std::abs(mean) + 1 / inverse)));
    data.SetReal(2, row, static_cast<double>(inverse),
                 static_cast<double>(8 * Ulp(data) * inverse));
  });
}

void Sort(const SortRows& op, StepData& data) {
  const int64_t k = data.output(0).shape[1];
  ForEachLine(data, [&](const Line& line, int64_t row, int64_t first, int64_t) {
    std::vector<int64_t> order(line.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](int64_t i, int64_t j) {
      if (Below(line[i], line[j])) return !op.descending;
      return Below(line[j], line[i]) ? op.descending : i < j;
    });
    for (int64_t i = 0; i < k; ++i) {
      data.Copy(0, row * k + i, 0, first + order[i]);
      if (data.step().outputs.size() > 1) data.SetInteger(1, row * k + i, order[i]);
    }
  });
}

}  // namespace

void AddReductionReferences(ReferenceSet& references) {
  references.Add(Reduce);
  references.Add(ArgReduce);
  references.Add(Scan);
  references.Add(Softmax);
  references.Add(Normalize);
  references.Add(Sort);
}

}  // namespace tensord::testing
