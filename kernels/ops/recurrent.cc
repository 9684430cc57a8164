// Recurrent layers: one product of all the inputs, and then one step for the usual layers on the
// CPU, or else a few steps for each time step.
#include <array>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/primitives/recurrence.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/spatial.h"
#include "kernels/ops/unrolling.h"

namespace tensord {
namespace {

struct Nonlinearity {
  std::string_view name;
  View (*formula)(Builder& b, const View& x, double alpha, double beta) = nullptr;
  int parameters = 0;  // It takes none, an alpha, or an alpha and a beta.
  double alpha = 0;
  double beta = 0;

  View operator()(Builder& b, const View& x) const { return formula(b, x, alpha, beta); }
};

template <MapOp kOp>
View Plain(Builder& b, const View& x, double /*alpha*/, double /*beta*/) {
  return Apply(b, kOp, {x});
}

View Line(Builder& b, const View& x, double alpha, double beta) {
  return Add(b, Mul(b, x, alpha), beta);
}

constexpr std::array<Nonlinearity, 11> kNonlinearities = {{
    {"Sigmoid", Plain<MapOp::kSigmoid>},
    {"Tanh", Plain<MapOp::kTanh>},
    {"Relu", Plain<MapOp::kRelu>},
    {"Softplus", Plain<MapOp::kSoftplus>},
    {"Softsign", [](Builder& b, const View& x, double,
                    double) { return Div(b, x, Add(b, Apply(b, MapOp::kAbs, {x}), 1)); }},
    {"LeakyRelu",
     [](Builder& b, const View& x, double alpha, double) {
       return Where(b, Less(b, x, 0), Mul(b, x, alpha), x);
     },
     1, 0.01},
    {"ThresholdedRelu",
     [](Builder& b, const View& x, double alpha, double) {
       return Where(b, Less(b, x, alpha), 0, x);
     },
     1, 1},
    {"Elu",
     [](Builder& b, const View& x, double alpha, double) {
       return Where(b, Less(b, x, 0), Mul(b, Apply(b, MapOp::kExpm1, {x}), alpha), x);
     },
     1, 1},
    {"Affine", Line, 2, 1, 0},
    {"ScaledTanh",
     [](Builder& b, const View& x, double alpha, double beta) {
       return Mul(b, Apply(b, MapOp::kTanh, {Mul(b, x, beta)}), alpha);
     },
     2, 1, 1},
    {"HardSigmoid",
     [](Builder& b, const View& x, double alpha, double beta) {
       return Min(b, Max(b, Line(b, x, alpha, beta), 0), 1);
     },
     2, 0.2, 0.5},
}};

enum class Cell : uint8_t { kRnn, kGru, kLstm };

// A layer's checked sizes and settings.
struct Layer {
  Cell cell = Cell::kRnn;
  int64_t gates = 1;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t hidden = 0;
  int64_t directions = 1;
  bool batch_first = false;
  std::vector<Nonlinearity> functions;  // Those of the first direction, then of the second.

  int functions_per_direction() const { return static_cast<int>(cell) + 1; }
};

const Nonlinearity& DefaultFunction(const Layer& layer, size_t i) {
  const bool gates = layer.cell != Cell::kRnn && i % layer.functions_per_direction() == 0;
  return kNonlinearities[gates ? 0 : 1];
}

absl::Status ReadFunctions(const Args& args, Layer& layer) {
  const size_t each = layer.functions_per_direction();
  if (!args.Has("activations") || args.Strings("activations").empty()) {
    for (size_t i = 0; i < each * layer.directions; ++i) {
      layer.functions.push_back(DefaultFunction(layer, i));
    }
    return absl::OkStatus();
  }
  const absl::Span<const std::string> names = args.Strings("activations");
  // Exporters write out both directions' defaults for a layer that has one.
  if (names.size() != each * layer.directions && names.size() != each * 2) {
    return Invalid("activations has ", names.size(), " entries, but must have ", each,
                   " for each direction");
  }
  const auto take = [&](std::string_view list, size_t& used, double& value) {
    if (args.Has(list) && used < args.Floats(list).size()) value = args.Floats(list)[used++];
  };
  size_t alphas = 0;
  size_t betas = 0;
  for (const std::string& name : names) {
    const auto* known = std::ranges::find_if(
        kNonlinearities, [&](const Nonlinearity& f) { return SameName(f.name, name); });
    if (known == kNonlinearities.end()) {
      std::string all;
      for (const Nonlinearity& f : kNonlinearities) absl::StrAppend(&all, " ", f.name);
      return Invalid("activations holds ", Quote(name), ", which is none of", all);
    }
    Nonlinearity& f = layer.functions.emplace_back(*known);
    if (f.parameters >= 1) take("activation_alpha", alphas, f.alpha);
    if (f.parameters == 2) take("activation_beta", betas, f.beta);
  }
  return absl::OkStatus();
}

absl::Status CheckShapes(const Args& args, const Layer& layer) {
  const int64_t directions = layer.directions;
  const int64_t width = SizeProduct({layer.gates, layer.hidden});
  TD_RETURN_IF_ERROR(RequireInputShape(args, "r", {directions, width, layer.hidden},
                                       "[directions, gates * hidden, hidden]"));
  TD_RETURN_IF_ERROR(RequireInputShape(args, "w", {directions, width, args.Input("x").shape[2]},
                                       "[directions, gates * hidden, features]"));
  TD_RETURN_IF_ERROR(
      RequireInputShape(args, "b", {directions, 2 * width}, "[directions, 2 * gates * hidden]"));
  TD_RETURN_IF_ERROR(RequireInputShape(args, "sequence_lens", {layer.batch}, "[batch]"));
  Shape state = {directions, layer.batch, layer.hidden};
  if (layer.batch_first) std::swap(state[0], state[1]);
  const std::string_view meaning =
      layer.batch_first ? "[batch, directions, hidden]" : "[directions, batch, hidden]";
  TD_RETURN_IF_ERROR(RequireInputShape(args, "initial_h", state, meaning));
  if (layer.cell != Cell::kLstm) return absl::OkStatus();
  TD_RETURN_IF_ERROR(RequireInputShape(args, "initial_c", state, meaning));
  return RequireInputShape(args, "p", {directions, 3 * layer.hidden}, "[directions, 3 * hidden]");
}

absl::StatusOr<Layer> ReadLayer(const Args& args, Cell cell, int64_t gates) {
  const bool batch_first = args.Bool("layout");
  TD_RETURN_IF_ERROR(RequireInputRank(
      args, "x", 3, batch_first ? "[batch, steps, features]" : "[steps, batch, features]"));
  TD_RETURN_IF_ERROR(RequireInputRank(args, "r", 3, "[directions, gates * hidden, hidden]"));
  const View& x = args.Input("x");
  Layer layer = {.cell = cell,
                 .gates = gates,
                 .steps = x.shape[batch_first ? 1 : 0],
                 .batch = x.shape[batch_first ? 0 : 1],
                 .hidden = args.Input("r").shape[2],
                 .directions = args.Choice("direction") == "bidirectional" ? 2 : 1,
                 .batch_first = batch_first};
  if (args.Has("hidden_size") && args.Int("hidden_size") != layer.hidden) {
    return Invalid("hidden_size is ", args.Int("hidden_size"), ", but r's last size is ",
                   layer.hidden);
  }
  if (args.Has("clip") && !(args.Float("clip") > 0)) {
    return Invalid("clip is ", args.Float("clip"), ", but must be positive");
  }
  TD_RETURN_IF_ERROR(CheckShapes(args, layer));
  TD_RETURN_IF_ERROR(ReadFunctions(args, layer));
  return layer;
}

// A product reads transposed weights a little more slowly. Over this many steps, a copy pays.
constexpr int64_t kStepsWorthACopy = 16;

// Over fewer, the CPU's kernel would spend longer packing the weights than it gains.
constexpr int64_t kStepsWorthPacking = 4;

// The hidden state and, for an LSTM, the cell's; each [batch, hidden].
using State = Views;

// One direction of a layer: its weights, and the step from one state to the next.
class Direction {
 public:
  // `x` is [steps * batch, features].
  Direction(Builder& b, const Args& args, const Layer& layer, int index, const View& x)
      : b_(b),
        args_(args),
        layer_(layer),
        index_(index),
        functions_(&layer.functions[index * layer.functions_per_direction()]),
        late_reset_(layer.cell == Cell::kGru && args.Bool("linear_before_reset")) {
    if (args.Has("clip")) clip_ = args.Float("clip");
    if (layer.cell == Cell::kLstm && args.Has("p")) peepholes_ = Rows("p");
    std::optional<View> biases;
    if (args.Has("b")) biases = JoinBiases();
    if (HasKernel(x.dtype)) {
      if (biases) biases = Reshape(b, *biases, {-1});
      inputs_ = ScaledMatMul(b, x, SwapAxes(Own("w"), 0, 1), 1, biases);
      return;
    }
    recurrence_ = layer.steps >= kStepsWorthACopy ? Dense(b, Weights("r")) : Weights("r");
    inputs_ = MatMul(b, x, Weights("w"));
    if (biases) inputs_ = Add(b, inputs_, *biases);
  }

  // Whether it is for AllSteps, and not for Next.
  bool HasKernel(DType dtype) const {
    for (int i = 0; i < layer_.functions_per_direction(); ++i) {
      if (functions_[i].name != DefaultFunction(layer_, i).name) return false;
    }
    return b_.options().host_only && b_.options().optimize && dtype == DType::kFloat32 &&
           layer_.steps >= kStepsWorthPacking && !clip_ && !peepholes_ &&
           (layer_.cell != Cell::kLstm || !args_.Bool("input_forget"));
  }

  // Every step's hidden state, [steps, batch, hidden], and then the last state.
  Views AllSteps(bool reverse, const std::optional<View>& lengths) const {
    using Kind = Recurrence::Cell;
    const Kind cell = layer_.cell == Cell::kLstm  ? Kind::kLstm
                      : layer_.cell == Cell::kRnn ? Kind::kRnn
                      : late_reset_               ? Kind::kLateResetGru
                                                  : Kind::kGru;
    const DType dtype = inputs_.dtype;
    const Shape all = {layer_.steps, layer_.batch, layer_.hidden};
    Step step = {.primitive = Recurrence{cell, reverse, lengths.has_value()},
                 .inputs = {Reshape(b_, inputs_, {all[0], all[1], -1}), Own("r")},
                 .outputs = {b_.NewValue(dtype, all)}};
    for (const View& part : Initial()) {
      step.inputs.push_back(part);
      step.outputs.push_back(b_.NewValue(dtype, {all[1], all[2]}));
    }
    if (late_reset_) {
      step.inputs.push_back(reset_bias_ ? Reshape(b_, *reset_bias_, {-1})
                                        : Full(b_, dtype, {layer_.hidden}, 0));
    }
    if (lengths) step.inputs.push_back(Cast(b_, *lengths, DType::kInt64));
    for (View& input : step.inputs) input = Dense(b_, input);
    const Views results = step.outputs;
    step.work_bytes = ContractionWork(step, SaturatingMul(inputs_.size(), layer_.hidden));
    b_.Emit(std::move(step));
    return results;
  }

  State Initial() const {
    State state = {InitialPart("initial_h")};
    if (layer_.cell == Cell::kLstm) state.push_back(InitialPart("initial_c"));
    return state;
  }

  State Next(int64_t step, const State& state) const {
    const View x = SliceView(inputs_, 1, step * layer_.batch, layer_.batch);
    if (layer_.cell == Cell::kLstm) return NextOfLstm(x, state[0], state[1]);
    if (layer_.cell == Cell::kGru) return {NextOfGru(x, state[0])};
    return {Activate(0, Gate(Add(b_, x, MatMul(b_, state[0], recurrence_)), 0))};
  }

 private:
  View Own(std::string_view name) const { return Widen(b_, Select(args_.Input(name), 0, index_)); }

  // The first axis of these, and of their products, counts gates, so that each gate is contiguous.
  View Weights(std::string_view name) const {
    return SwapAxes(Reshape(b_, Own(name), {layer_.gates, layer_.hidden, -1}), 1, 2);
  }
  View Rows(std::string_view name) const { return Reshape(b_, Own(name), {-1, 1, layer_.hidden}); }

  static View Gate(const View& x, int gate) { return Select(x, 0, gate); }
  static View Gates(const View& x, int64_t first, int64_t count) {
    return SliceView(x, 0, first, count);
  }

  View InitialPart(std::string_view name) const {
    if (!args_.Has(name)) return Full(b_, inputs_.dtype, {layer_.batch, layer_.hidden}, 0);
    return Widen(b_, Select(args_.Input(name), layer_.batch_first ? 1 : 0, index_));
  }

  // Both halves of b join the inputs, but for a part that a reset gate multiplies.
  View JoinBiases() {
    const View both = Rows("b");
    View second = Gates(both, layer_.gates, layer_.gates);
    if (late_reset_) {
      reset_bias_ = Gate(second, 2);
      second = Concat(b_, {Gates(second, 0, 2), Full(b_, both.dtype, {1, 1, layer_.hidden}, 0)}, 0);
    }
    return Add(b_, Gates(both, 0, layer_.gates), second);
  }

  View Activate(int function, const View& x) const {
    return functions_[function](b_, clip_ ? Min(b_, Max(b_, x, -*clip_), *clip_) : x);
  }

  View NextOfGru(const View& x, const View& h) const {
    const View product = MatMul(b_, h, late_reset_ ? recurrence_ : Gates(recurrence_, 0, 2));
    const View update = Activate(0, Add(b_, Gate(x, 0), Gate(product, 0)));
    const View reset = Activate(0, Add(b_, Gate(x, 1), Gate(product, 1)));
    View past;
    if (late_reset_) {
      past =
          Mul(b_, reset, reset_bias_ ? Add(b_, Gate(product, 2), *reset_bias_) : Gate(product, 2));
    } else {
      past = MatMul(b_, Mul(b_, reset, h), Gate(recurrence_, 2));
    }
    const View fresh = Activate(1, Add(b_, Gate(x, 2), past));
    return Add(b_, Mul(b_, Sub(b_, 1, update), fresh), Mul(b_, update, h));
  }

  State NextOfLstm(const View& x, const View& h, const View& c) const {
    enum : uint8_t { kInput, kOutput, kForget, kFresh };
    const View product = MatMul(b_, h, recurrence_);
    const auto sum = [&](int gate) { return Add(b_, Gate(x, gate), Gate(product, gate)); };
    const auto open = [&](int gate, const View& cell) {
      if (!peepholes_) return Activate(0, sum(gate));
      return Activate(0, Add(b_, sum(gate), Mul(b_, Gate(*peepholes_, gate), cell)));
    };
    const View input = open(kInput, c);
    const View forget = args_.Bool("input_forget") ? Sub(b_, 1, input) : open(kForget, c);
    const View cell = Add(b_, Mul(b_, forget, c), Mul(b_, input, Activate(1, sum(kFresh))));
    return {Mul(b_, open(kOutput, cell), functions_[2](b_, cell)), cell};
  }

  Builder& b_;
  const Args& args_;
  const Layer& layer_;
  const int index_;
  const Nonlinearity* const functions_;
  const bool late_reset_;
  View recurrence_;  // [gates, hidden, hidden].
  View inputs_;  // [gates, steps * batch, hidden]; for AllSteps, [steps * batch, gates * hidden].
  std::optional<double> clip_;
  std::optional<View> peepholes_;
  std::optional<View> reset_bias_;
};

// Every step's hidden state, [steps, batch, hidden], and then the last state. `live` is
// [steps, batch, 1]: whether a sequence has that step.
Views Unroll(Builder& b, const Layer& layer, const Direction& direction, bool reverse,
             const std::optional<View>& live) {
  State state = direction.Initial();
  Views history;
  for (int64_t i = 0; i < layer.steps && b.ok(); ++i) {
    const int64_t step = reverse ? layer.steps - 1 - i : i;
    const State next = direction.Next(step, state);
    for (size_t part = 0; part < state.size(); ++part) {
      state[part] = live ? Where(b, Select(*live, 0, step), next[part], state[part]) : next[part];
    }
    history.push_back(Unsqueeze(b, state[0], 0));
  }
  if (reverse) std::ranges::reverse(history);
  View all = history.empty() ? Full(b, state[0].dtype, {0, layer.batch, layer.hidden}, 0)
                             : Concat(b, history, 0);
  state.insert(state.begin(), live ? Where(b, *live, all, 0) : all);
  return state;
}

absl::StatusOr<Views> RunLayer(Builder& b, const Args& args, Cell cell, int64_t gates) {
  TD_ASSIGN_OR_RETURN(const Layer layer, ReadLayer(args, cell, gates));
  const View& input = args.Input("x");
  std::optional<View> lengths;
  if (args.Has("sequence_lens")) {
    lengths = RequireRange(b, NamedInput(args, "sequence_lens"), {.highest = layer.steps},
                           absl::StrCat("must be from 0 to x's ", layer.steps, " steps"));
  }
  Views results(cell == Cell::kLstm ? 3 : 2);
  if (layer.batch == 0 || layer.hidden == 0) {
    const Shape state = {layer.directions, layer.batch, layer.hidden};
    std::ranges::fill(results, Full(b, input.dtype, state, 0));
    results[0] = Full(b, input.dtype, {layer.steps, state[0], state[1], state[2]}, 0);
  } else {
    TD_RETURN_IF_ERROR(CheckUnrolling(layer.steps));
    std::optional<View> live;
    if (lengths) {
      live = Less(b, Reshape(b, Iota(b, DType::kInt64, layer.steps), {layer.steps, 1, 1}),
                  Unsqueeze(b, Cast(b, *lengths, DType::kInt64), 1));
    }
    const View x = MergeAxes(b, Widen(b, layer.batch_first ? SwapAxes(input, 0, 1) : input), 0, 2);
    std::vector<Views> parts(results.size());
    for (int index = 0; index < layer.directions; ++index) {
      const bool reverse = index == 1 || args.Choice("direction") == "reverse";
      const Direction direction(b, args, layer, index, x);
      const Views own = direction.HasKernel(x.dtype) ? direction.AllSteps(reverse, lengths)
                                                     : Unroll(b, layer, direction, reverse, live);
      for (size_t i = 0; i < own.size(); ++i) {
        parts[i].push_back(Unsqueeze(b, own[i], i == 0 ? 1 : 0));
      }
    }
    if (!b.ok()) return b.status();
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = Cast(b, Concat(b, parts[i], i == 0 ? 1 : 0), input.dtype);
    }
  }
  if (layer.batch_first) {
    for (View& result : results) result = MoveAxis(result, result.rank() - 2, 0);
  }
  return results;
}

absl::StatusOr<Views> Rnn(Builder& b, const Args& args) { return RunLayer(b, args, Cell::kRnn, 1); }
absl::StatusOr<Views> Gru(Builder& b, const Args& args) { return RunLayer(b, args, Cell::kGru, 3); }
absl::StatusOr<Views> Lstm(Builder& b, const Args& args) {
  return RunLayer(b, args, Cell::kLstm, 4);
}

Schema& WithLayerInputs(Schema& schema) {
  return schema.Input("x", kFloatTypes, "[steps, batch, features].")
      .InputLike("w", "x", "The inputs' weights, [directions, gates * hidden, features].")
      .InputLike("r", "x", "The state's weights, [directions, gates * hidden, hidden].")
      .InputLike("b", "x", "The biases of w and then of r, [directions, 2 * gates * hidden].")
      .Optional()
      .Index("sequence_lens", "The steps of each sequence. After them y is 0 and the state stays.")
      .Optional()
      .InputLike("initial_h", "x", "[directions, batch, hidden]; zeros by default.")
      .Optional();
}

Schema& WithLayerSettings(Schema& schema, std::string_view activations) {
  return schema.Attr("hidden_size", Kind::kInt, "If given, it must be r's last size.")
      .Choice("direction", {"forward", "reverse", "bidirectional"},
              "bidirectional runs both ways, each with weights of its own.")
      .Attr("layout", Kind::kBool, false, "The batch is the first axis of x, y and the states.")
      .Attr("activations", Kind::kStrings, activations)
      .Attr("activation_alpha", Kind::kFloats, "One for each activation that takes one, in order.")
      .Attr("activation_beta", Kind::kFloats, "One for each activation that takes one, in order.")
      .Attr("clip", Kind::kFloat, "Bounds the size of each gate's sum, before its activation.");
}

}  // namespace

void AddRecurrentOps(Registry& ops) {
  WithLayerSettings(
      WithLayerInputs(ops.Add("rnn",
                              "A recurrent layer of one gate, h = f(x w' + h r' + b). y holds "
                              "every step's h, [steps, directions, batch, hidden], and y_h the "
                              "last.",
                              Rnn)),
      "f for each direction, Tanh by default. Also Sigmoid, Relu, Softplus and Softsign; "
      "LeakyRelu, ThresholdedRelu and Elu, with an alpha; and Affine, ScaledTanh and HardSigmoid, "
      "with an alpha and a beta.")
      .Outputs({"y", "y_h"}, 2)
      .Example(
          R"({"inputs": [{"values": [[[1]], [[2]]]}], "attrs": {"w": [[[0.5]]], "r": [[[1]]]}})");

  WithLayerSettings(
      WithLayerInputs(ops.Add("gru",
                              "A layer of gated recurrent units, whose three gates are update, "
                              "reset and hidden. Its results are as rnn's.",
                              Gru)),
      "For each direction, the gates' and the new state's: Sigmoid and Tanh by default. rnn lists "
      "the others.")
      .Attr("linear_before_reset", Kind::kBool, false,
            "The reset gate multiplies the state after its weights and bias, not before.")
      .Outputs({"y", "y_h"}, 2)
      .Example(R"({"inputs": [{"values": [[[1]], [[2]]]}],
                   "attrs": {"w": [[[0.5], [1], [2]]], "r": [[[1], [0.5], [1]]]}})");

  WithLayerSettings(
      WithLayerInputs(ops.Add("lstm",
                              "A long short-term memory layer, whose four gates are input, output, "
                              "forget and cell. Its results are as rnn's, then the last cell "
                              "state.",
                              Lstm))
          .InputLike("initial_c", "x", "The cell state, shaped as initial_h; zeros by default.")
          .Optional()
          .InputLike("p", "x",
                     "Peepholes of the input, output and forget gates, [directions, 3 * hidden].")
          .Optional(),
      "For each direction, the gates', the cell input's and the cell output's: Sigmoid, Tanh and "
      "Tanh by default. rnn lists the others.")
      .Attr("input_forget", Kind::kBool, false, "The forget gate is 1 minus the input gate.")
      .Outputs({"y", "y_h", "y_c"}, 3)
      .Example(R"({"inputs": [{"values": [[[1]], [[2]]]}],
                   "attrs": {"w": [[[0.5], [1], [2], [1]]], "r": [[[1], [0.5], [1], [2]]]}})");

  AddSequenceStateOps(ops);
}

}  // namespace tensord
