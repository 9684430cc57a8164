#include "kernels/ops/einsum.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// A label is a letter, or for an axis under the ellipsis a number below kMaxRank, with the last
// axis at kMaxRank - 1. A string of them names a tensor's axes.
using Labels = std::string;
constexpr size_t kLabelCount = 128;
using LabelSet = std::bitset<kLabelCount>;
constexpr size_t kMostOperands = 64;

size_t NumberOf(char label) { return static_cast<unsigned char>(label); }

LabelSet SetOf(const Labels& labels) {
  LabelSet set;
  for (const char label : labels) set.set(NumberOf(label));
  return set;
}

Labels Among(const Labels& labels, const LabelSet& set) {
  Labels chosen;
  for (const char label : labels) {
    if (set[NumberOf(label)]) chosen += label;
  }
  return chosen;
}

// One side's text between commas.
struct Subscripts {
  Labels Expand(int hidden_axes) const {
    Labels labels = before;
    for (int i = kMaxRank - hidden_axes; has_ellipsis && i < kMaxRank; ++i) {
      labels += static_cast<char>(i);
    }
    return labels + after;
  }

  Labels before;
  Labels after;
  bool has_ellipsis = false;
};

absl::StatusOr<Subscripts> ParseSubscripts(std::string_view text) {
  const size_t dots = text.find("...");
  Subscripts parsed = {.before = Labels(text.substr(0, dots)),
                       .has_ellipsis = dots != std::string_view::npos};
  if (parsed.has_ellipsis) parsed.after = text.substr(dots + 3);
  if (std::ranges::all_of(parsed.before + parsed.after, absl::ascii_isalpha)) return parsed;
  return Invalid("the equation has the term ", Quote(text),
                 ", but a term is made of letters and at most one \"...\"");
}

// A tensor whose labels differ, and which has no axis of size 1.
struct Factor {
  View view;
  Labels labels;
};

class Equation {
 public:
  absl::Status Parse(std::string_view equation, const Views& operands) {
    std::string text(equation);
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::string_view left = std::string_view(text).substr(0, arrow);
    if (const size_t terms = std::ranges::count(left, ',') + 1; terms != operands.size()) {
      return Invalid("the equation ", Quote(equation), " has terms for ", terms,
                     " inputs, but there are ", operands.size());
    }
    sizes_.fill(1);
    for (const std::string_view term : absl::StrSplit(left, ',')) {
      TD_RETURN_IF_ERROR(AddOperand(term, operands[factors_.size()]));
    }
    if (arrow != std::string::npos) return ReadResult(std::string_view(text).substr(arrow + 2));
    result_ = Subscripts{.has_ellipsis = true}.Expand(hidden_axes_);
    for (size_t label = 'A'; label < kLabelCount; ++label) {
      if (mentions_[label] == 1) result_ += static_cast<char>(label);
    }
    return absl::OkStatus();
  }

  View Lower(Builder& b) {
    const Shape shape = SizesOf(result_);
    const DType dtype = factors_[0].view.dtype;
    View zeros = Full(b, dtype, shape, 0);
    if (!b.ok() || std::ranges::find(sizes_, 0) != sizes_.end()) return zeros;
    // Half floats should round once, which a single sum or product does by itself.
    const auto sums = [&](size_t i) { return (SetOf(factors_[i].labels) & ~Needed(i, i)).any(); };
    if (factors_.size() > 2 || (factors_.size() == 2 && (sums(0) || sums(1)))) {
      for (Factor& factor : factors_) factor.view = Widen(b, factor.view);
    }
    for (size_t i = 0; i < factors_.size(); ++i) SumUnneeded(b, i);
    while (factors_.size() > 1 && b.ok()) MultiplyCheapestPair(b);
    if (!b.ok()) return zeros;
    const Factor& last = factors_[0];
    const View ordered = Arranged(last, Among(result_, SetOf(last.labels)));
    return Cast(b, Reshape(b, ordered, shape), dtype);
  }

 private:
  absl::Status AddOperand(std::string_view term, const View& x) {
    TD_ASSIGN_OR_RETURN(const Subscripts parsed, ParseSubscripts(term));
    const int64_t hidden = x.rank() - std::ssize(parsed.before) - std::ssize(parsed.after);
    if (hidden < 0 || (hidden > 0 && !parsed.has_ellipsis)) {
      return Invalid("input ", factors_.size(), " has shape ", FormatDims(x.shape),
                     ", but its term is ", Quote(term), "; each axis needs one letter");
    }
    hidden_axes_ = std::max(hidden_axes_, static_cast<int>(hidden));
    const Labels labels = parsed.Expand(static_cast<int>(hidden));
    Factor factor = {.view = {.slot = x.slot, .dtype = x.dtype, .offset = x.offset}};
    for (int axis = 0; axis < x.rank(); ++axis) {
      const size_t label = NumberOf(labels[axis]);
      const int64_t size = x.shape[axis];
      const int64_t own = x.shape[labels.find(labels[axis])];
      if (size != own || (size != 1 && sizes_[label] != 1 && size != sizes_[label])) {
        return Invalid("axis ", axis, " of input ", factors_.size(), " has size ", size, ", but ",
                       label < kMaxRank ? "its place in \"...\"" : Quote(labels.substr(axis, 1)),
                       " has size ", size != own ? own : sizes_[label], " elsewhere");
      }
      ++mentions_[label];
      if (size == 1) continue;
      sizes_[label] = size;
      // A repeated label walks the diagonal.
      const int64_t stride = x.size() == 0 ? 0 : x.strides[axis];
      if (const size_t seen = factor.labels.find(labels[axis]); seen != Labels::npos) {
        factor.view.strides[seen] += stride;
      } else {
        factor.labels += labels[axis];
        factor.view.shape.push_back(size);
        factor.view.strides.push_back(stride);
      }
    }
    factors_.push_back(std::move(factor));
    return absl::OkStatus();
  }

  absl::Status ReadResult(std::string_view term) {
    TD_ASSIGN_OR_RETURN(const Subscripts parsed, ParseSubscripts(term));
    result_ = parsed.Expand(hidden_axes_);
    for (size_t i = 0; i < result_.size(); ++i) {
      if (result_.find(result_[i]) != i || mentions_[NumberOf(result_[i])] == 0) {
        return Invalid("the result has the letter ", Quote(result_.substr(i, 1)),
                       ", which must come once there, and in the term of an input");
      }
    }
    return absl::OkStatus();
  }

  Shape SizesOf(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_[NumberOf(label)]);
    return shape;
  }

  int64_t CountOf(const Labels& labels) const {
    return Product(SizesOf(labels), 0, static_cast<int>(labels.size()));
  }

  // The labels of the result, and of all factors but these two.
  LabelSet Needed(size_t first, size_t second) const {
    LabelSet needed = SetOf(result_);
    for (size_t i = 0; i < factors_.size(); ++i) {
      if (i != first && i != second) needed |= SetOf(factors_[i].labels);
    }
    return needed;
  }

  static Shape AxesOf(const Factor& factor, const Labels& labels) {
    Shape axes;
    for (const char label : labels) axes.push_back(static_cast<int64_t>(factor.labels.find(label)));
    return axes;
  }

  static View Arranged(const Factor& factor, const Labels& order) {
    return Permute(factor.view, AxesOf(factor, order));
  }

  void SumUnneeded(Builder& b, size_t i) {
    Factor& factor = factors_[i];
    const LabelSet needed = Needed(i, i);
    const Shape axes = AxesOf(factor, Among(factor.labels, ~needed));
    if (axes.empty()) return;
    factor.view = Reduce(b, FoldOp::kSum, factor.view, axes);
    factor.labels = Among(factor.labels, needed);
  }

  // Greedy: the pair whose product takes the fewest multiplications.
  void MultiplyCheapestPair(Builder& b) {
    std::pair<size_t, size_t> best = {0, 1};
    std::pair<bool, int64_t> least = {true, INT64_MAX};
    for (size_t i = 0; i < factors_.size(); ++i) {
      const LabelSet own = SetOf(factors_[i].labels);
      for (size_t j = i + 1; j < factors_.size(); ++j) {
        const Labels added = Among(factors_[j].labels, ~own);
        // An outer product sums nothing away, and so comes last.
        const std::pair cost(added == factors_[j].labels, CountOf(factors_[i].labels + added));
        if (cost < least) std::tie(least, best) = std::pair(cost, std::pair(i, j));
      }
    }
    const auto [i, j] = best;
    factors_[i] = Multiplied(b, factors_[i], factors_[j], Needed(i, j));
    factors_.erase(factors_.begin() + static_cast<ptrdiff_t>(j));
  }

  Factor Multiplied(Builder& b, const Factor& x, const Factor& y, const LabelSet& needed) const {
    const LabelSet both = SetOf(x.labels) & SetOf(y.labels);
    const Labels batch = Among(x.labels, both & needed);
    const Labels inner = Among(x.labels, both & ~needed);
    const Labels rows = Among(x.labels, ~both);
    const Labels columns = Among(y.labels, ~both);
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      // The batch axes stay apart where the rank allows, since merging them may copy.
      Shape shape = batch.size() + 2 <= kMaxRank ? SizesOf(batch) : Shape{CountOf(batch)};
      shape.insert(shape.end(), {CountOf(down), CountOf(across)});
      return Reshape(b, Arranged(factor, batch + down + across), shape);
    };
    const View left = matrices(x, rows, inner);
    const View right = matrices(y, inner, columns);
    const View product = inner.empty() ? Mul(b, left, right) : MatMul(b, left, right);
    const Labels labels = batch + rows + columns;
    return {Reshape(b, product, SizesOf(labels)), labels};
  }

  std::vector<Factor> factors_;
  Labels result_;
  std::array<int64_t, kLabelCount> sizes_ = {};
  std::array<int, kLabelCount> mentions_ = {};
  int hidden_axes_ = 0;
};

}  // namespace

absl::StatusOr<View> Einsum(Builder& b, std::string_view equation, const Views& operands) {
  if (operands.size() > kMostOperands) {
    return Invalid("there are ", operands.size(), " inputs, but at most ", kMostOperands,
                   " are allowed; split the equation");
  }
  for (size_t i = 1; i < operands.size(); ++i) {
    if (operands[i].dtype != operands[0].dtype) {
      return Invalid("input ", i, " is ", operands[i].dtype, ", but input 0 is ", operands[0].dtype,
                     "; cast one of them");
    }
  }
  Equation parsed;
  TD_RETURN_IF_ERROR(parsed.Parse(equation, operands));
  return parsed.Lower(b);
}

}  // namespace tensord
