// A recurrent layer, whose weights are packed once for all time steps. Where a step is short, each
// thread takes rows of the batch through the whole sequence, and never waits for another. Where it
// is long, the threads share its units, and each reads only its part of the weights.
#include "kernels/graph/primitives/recurrence.h"

#include "kernels/cpu/contraction/blocks.h"
#include "kernels/cpu/contraction/gate_loops.h"
#include "kernels/cpu/contraction/packed_product.h"
#include "kernels/cpu/contraction/panels.h"

namespace tensord::cpu {
namespace {

using Cell = Recurrence::Cell;

// The sizes of a step, and its scratch memory.
struct Layout {
  Layout(Carver& carver, const Step& step)
      : steps(step.outputs[0].shape[0]),
        batch(step.outputs[0].shape[1]),
        hidden(step.outputs[0].shape[2]),
        gates(step.inputs[1].shape[0] / hidden),
        padded(RoundUp(hidden, kPanelColumns)),
        // A line more, so that rows fall into different sets of the cache.
        past_stride(gates * padded + kPanelColumns),
        panels(carver.Take<float>(gates * padded * hidden)),
        past(carver.Take<float>(batch * past_stride)),
        reset(carver.Take<float>(batch * hidden)),
        other_h(carver.Take<float>(batch * hidden)) {}

  int64_t steps;
  int64_t batch;
  int64_t hidden;
  int64_t gates;
  int64_t padded;  // Each gate has whole panels.
  int64_t past_stride;
  float* panels;
  float* past;
  float* reset;
  float* other_h;  // Takes turns with the output.
};

class Layer : Layout {
 public:
  Layer(Carver& carver, const Context& context, const Step& step, const Recurrence& op)
      : Layout(carver, step), context_(context), step_(step), op_(op) {}

  void Run() const {
    PackWeights();
    if (op_.cell == Cell::kLstm) std::copy_n(Input(3), batch * hidden, Output(2));
    // Reading a weight costs as much as several multiply-adds.
    const double step_work =
        static_cast<double>(batch + 4) * static_cast<double>(gates * hidden * hidden);
    const int64_t threads = context_.threads();
    const bool has_rows_for_all = batch >= 2 * threads;
    if (step_work >= static_cast<double>((has_rows_for_all ? 4 * threads : 1) * kLeastPieceWork)) {
      return ShareEachStep();
    }
    const bool is_short = step_work * static_cast<double>(steps) < 2 * kLeastPieceWork;
    context_.ForEachRange(batch, is_short ? batch : DivideUp(batch, threads),
                          [&](int64_t begin, int64_t end) {
                            const Area area = {begin, end - begin, 0, hidden};
                            for (int64_t i = 0; i < steps && !context_.stopped(); ++i) {
                              if (op_.cell == Cell::kGru) Reset(i, area);
                              Advance(i, area);
                            }
                          });
  }

 private:
  const float* Input(int i) const {
    return reinterpret_cast<const float*>(context_.data(step_.inputs[i]));
  }
  float* Output(int i) const { return reinterpret_cast<float*>(context_.data(step_.outputs[i])); }

  // The state before step `i`, counted in the order in which they run, and the one after it.
  const float* Before(int64_t i) const { return i == 0 ? Input(2) : After(i - 1); }
  float* After(int64_t i) const { return (steps - i) % 2 == 1 ? Output(1) : other_h; }
  int64_t Time(int64_t i) const { return op_.reverse ? steps - 1 - i : i; }

  bool IsLive(int64_t i, int64_t row) const {
    return !op_.has_lengths ||
           Time(i) < reinterpret_cast<const int64_t*>(context_.data(step_.inputs.back()))[row];
  }

  void PackWeights() const {
    const int64_t size = hidden * kPanelColumns;
    const int64_t each = padded / kPanelColumns;
    context_.ForEachRange(
        gates * each, context_.ItemsPerPiece(size * 4), [&](int64_t begin, int64_t end) {
          for (int64_t panel = begin; panel < end; ++panel) {
            const int64_t unit = panel % each * kPanelColumns;
            const int64_t width = std::min(kPanelColumns, hidden - unit);
            float* to = panels + panel * size;
            if (width < kPanelColumns) std::fill_n(to, size, 0);
            BestBlockLoops().copy({Input(1) + (panel / each * hidden + unit) * hidden, 1, hidden},
                                  {to, kPanelColumns, hidden, width});
          }
        });
  }

  void ShareEachStep() const {
    for (int64_t i = 0; i < steps && !context_.stopped(); ++i) {
      if (op_.cell == Cell::kGru) {
        ForEachArea(context_, batch, hidden, 2 * hidden, [&](const Area& at) { Reset(i, at); });
      }
      ForEachArea(context_, batch, hidden, (op_.cell == Cell::kGru ? 1 : gates) * hidden,
                  [&](const Area& at) { Advance(i, at); });
    }
  }

  // The state's share of gates `first` to `end`.
  void Multiply(const float* h, int64_t first, int64_t end, const Area& at) const {
    const auto weights = [&](int64_t gate, int64_t unit) {
      return reinterpret_cast<const std::byte*>(panels + (gate * padded + unit) * hidden);
    };
    const int64_t at_once = at.columns == hidden ? end - first : 1;
    for (int64_t gate = first; gate < end; gate += at_once) {
      const int64_t beyond = at.column + at.columns;
      MultiplyPanels(PanelProduct{.m = at.rows,
                                  .n = at_once * RoundUp(at.columns, kPanelColumns),
                                  .k = hidden,
                                  .x = h + at.row * hidden,
                                  .x_stride = hidden,
                                  .y_dtype = DType::kFloat32,
                                  .y = weights(gate, at.column),
                                  .panel_stride = hidden * kPanelColumns,
                                  .out = past + at.row * past_stride + gate * padded + at.column,
                                  .out_stride = past_stride,
                                  .next = gate + at_once < end
                                              ? weights(gate + 1, at.column)
                                              : weights(first, beyond < hidden ? beyond : 0)});
    }
  }

  Gates GatesOf(int64_t i, int64_t row, const Area& at, float* next_h) const {
    const int64_t state = row * hidden + at.column;
    return {.units = at.columns,
            .x = Input(0) + (Time(i) * batch + row) * gates * hidden + at.column,
            .x_stride = hidden,
            .past = past + row * past_stride + at.column,
            .past_stride = padded,
            .h = Before(i) + state,
            .reset_bias = op_.cell == Cell::kLateResetGru ? Input(3) + at.column : nullptr,
            .c = op_.cell == Cell::kLstm ? Output(2) + state : nullptr,
            .next_h = next_h + state};
  }

  void Reset(int64_t i, const Area& at) const {
    Multiply(Before(i), 0, 2, at);
    for (int64_t row = at.row; row < at.row + at.rows; ++row)
      loops_.reset(GatesOf(i, row, at, reset));
  }

  void Advance(int64_t i, const Area& at) const {
    op_.cell == Cell::kGru ? Multiply(reset, 2, 3, at) : Multiply(Before(i), 0, gates, at);
    const GateLoops::Loop loop = op_.cell == Cell::kLstm  ? loops_.lstm
                                 : op_.cell == Cell::kGru ? loops_.gru
                                 : op_.cell == Cell::kRnn ? loops_.rnn
                                                          : loops_.late_reset_gru;
    for (int64_t row = at.row; row < at.row + at.rows; ++row) {
      const Gates own = GatesOf(i, row, at, After(i));
      float* y = Output(0) + (Time(i) * batch + row) * hidden + at.column;
      if (IsLive(i, row)) {
        loop(own);
        std::copy_n(own.next_h, at.columns, y);
      } else {
        std::copy_n(own.h, at.columns, own.next_h);
        std::fill_n(y, at.columns, 0);
      }
    }
  }

  const Context& context_;
  const Step& step_;
  const Recurrence& op_;
  const GateLoops& loops_ = BestGateLoops();
};

void RunRecurrence(const Context& context, const Step& step, const Recurrence& op) {
  Carver carver(context.scratch);
  Layer(carver, context, step, op).Run();
}

size_t RecurrenceScratch(const Step& step, const Recurrence& /*op*/, int /*threads*/) {
  Carver carver;
  const Layout counted(carver, step);
  return carver.used();
}

}  // namespace

void AddRecurrenceKernel(KernelSet& kernels) {
  kernels.Add<Recurrence, RunRecurrence, RecurrenceScratch>({DType::kFloat32});
}

}  // namespace tensord::cpu
