// Losses of a classifier.
#include <numeric>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

// What an operator calls its three inputs.
struct LossNames {
  std::string_view scores;
  std::string_view labels;
  std::string_view weights;
};

absl::Status CheckShapes(const Args& args, const LossNames& names) {
  const Shape& scores = args.Input(names.scores).shape;
  if (scores.size() < 2) {
    return Invalid(names.scores, " has shape ", FormatDims(scores),
                   ", but must be [batch, classes, ...]");
  }
  Shape samples = scores;
  samples.erase(samples.begin() + 1);
  if (const Shape& labels = args.Input(names.labels).shape; labels != samples) {
    return Invalid(names.labels, " has shape ", FormatDims(labels), ", but must have that of ",
                   names.scores, " without the classes, ", FormatDims(samples));
  }
  if (args.Has(names.weights) && args.Input(names.weights).shape != Shape{scores[1]}) {
    return Invalid(names.weights, " has shape ", FormatDims(args.Input(names.weights).shape),
                   ", but must be [", scores[1], "], one for each class");
  }
  return absl::OkStatus();
}

View CheckedLabels(Builder& b, const Args& args, const LossNames& names, int64_t classes) {
  CheckRange range = {.lowest = 0, .highest = classes - 1};
  std::string rule = absl::StrCat(names.scores, " has ", classes, " classes");
  if (args.Has("ignore_index")) {
    range.exception = args.Int("ignore_index");
    range.has_exception = range.exception < 0 || range.exception >= classes;
    absl::StrAppend(&rule, " and ignore_index is ", range.exception);
  }
  return RequireRange(b, NamedInput(args, names.labels), range, std::move(rule),
                      "INDEX_OUT_OF_RANGE");
}

// Half floats give float32.
View LossOf(Builder& b, const Args& args, const LossNames& names, const View& log_probabilities) {
  const int64_t classes = log_probabilities.shape[1];
  const DType dtype =
      log_probabilities.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  View labels = CheckedLabels(b, args, names, classes);
  const Shape samples = args.Input(names.labels).shape;
  std::optional<View> ignored;
  if (args.Has("ignore_index")) {
    const View index = Reshape(b, b.AddInts({args.Int("ignore_index")}), {});
    ignored = Equal(b, Cast(b, labels, DType::kInt64), index);
    labels = Where(b, *ignored, 0.0, labels);
  }
  // Without classes, only labels that are ignored get past the check.
  View losses = Full(b, dtype, samples, 0);
  std::optional<View> weights;
  if (log_probabilities.size() > 0 && b.ok()) {
    const View picked = TakeAlong(b, log_probabilities, Unsqueeze(b, labels, 1), 1);
    losses = Neg(b, Widen(b, Reshape(b, picked, samples)));
    if (args.Has(names.weights)) {
      weights = Take(b, Widen(b, args.Input(names.weights)), labels, 0);
      losses = Mul(b, losses, *weights);
    }
  }
  if (ignored) {
    losses = Where(b, *ignored, 0.0, losses);
    weights = Where(b, *ignored, 0.0, weights ? *weights : b.AddScalar(dtype, 1));
  }

  const std::string_view reduction = args.Choice("reduction");
  if (reduction == "none") return losses;
  Shape all(samples.size());
  std::iota(all.begin(), all.end(), 0);
  if (reduction == "mean" && !weights) return Reduce(b, FoldOp::kMean, losses, all);
  const View sum = Reduce(b, FoldOp::kSum, losses, all);
  return reduction == "sum" ? sum : Div(b, sum, Reduce(b, FoldOp::kSum, *weights, all));
}

absl::StatusOr<Views> NegativeLogLikelihoodLoss(Builder& b, const Args& args) {
  constexpr LossNames kNames = {"input", "target", "weight"};
  TD_RETURN_IF_ERROR(CheckShapes(args, kNames));
  const View& x = args.Input("input");
  return Views{Cast(b, LossOf(b, args, kNames, x), x.dtype)};
}

absl::StatusOr<Views> SoftmaxCrossEntropyLoss(Builder& b, const Args& args) {
  constexpr LossNames kNames = {"scores", "labels", "weights"};
  TD_RETURN_IF_ERROR(CheckShapes(args, kNames));
  const View& x = args.Input("scores");
  const View log_probabilities = Softmax(b, Widen(b, x), 1, /*log=*/true);
  return Views{Cast(b, LossOf(b, args, kNames, log_probabilities), x.dtype),
               Cast(b, log_probabilities, x.dtype)};
}

Schema& AddLossSettings(Schema& schema) {
  return schema
      .Attr("ignore_index", Kind::kInt,
            "A label whose samples have no loss and no weight. It need not be a class.")
      .Choice("reduction", {"mean", "sum", "none"},
              "mean divides the sum of the losses by that of their weights; none gives each.");
}

constexpr std::string_view kLabelsDoc =
    "The class of each sample, [batch, ...]. One that is no class, and not ignored, is an error.";

}  // namespace

void AddLossOps(Registry& ops) {
  AddLossSettings(
      ops.Add("negative_log_likelihood_loss",
              "The loss of a sample is minus its input at its target class, times that class's "
              "weight.",
              NegativeLogLikelihoodLoss)
          .Input("input", kFloatTypes, "Log-probabilities, [batch, classes, ...].")
          .AlsoCalled({"x"})
          .Index("target", kLabelsDoc)
          .InputLike("weight", "input", "A weight for each class; 1 if absent.")
          .Optional())
      .Outputs({"loss"}, 1)
      .Example(R"({"inputs": [{"values": [[-1, -2], [-3, -4]]}, {"values": [1, 0]}]})");

  AddLossSettings(
      ops.Add("softmax_cross_entropy_loss",
              "negative_log_likelihood_loss of the log_softmax of the scores over the classes, "
              "which is the output log_prob.",
              SoftmaxCrossEntropyLoss)
          .Input("scores", kFloatTypes, "The scores, [batch, classes, ...].")
          .AlsoCalled({"x"})
          .Index("labels", kLabelsDoc)
          .InputLike("weights", "scores", "A weight for each class; 1 if absent.")
          .Optional())
      .Outputs({"output", "log_prob"}, 1)
      .Example(R"({"inputs": [{"values": [[1, 2], [4, 3]]}, {"values": [1, 0]}]})");
}

}  // namespace tensord
