// A recurrent layer over all its time steps. Only the CPU has a kernel for it.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_RECURRENCE_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_RECURRENCE_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace tensord {

// One direction of ONNX's RNN, GRU or LSTM with its default activations, and its order of gates.
// Inputs: x [steps, batch, gates * hidden], what the layer's inputs and biases add to each gate;
// r [gates * hidden, hidden]; the first h [batch, hidden]; for kLstm the first c [batch, hidden],
// and for kLateResetGru the bias within the reset [hidden]; then, if `has_lengths`, int64 [batch].
// Outputs: y [steps, batch, hidden]; the last h; for kLstm the last c. All else is float32, and
// nothing is empty. From a row's length on, its y is zero and its state stays.
struct Recurrence {
  static constexpr std::string_view kName = "recurrence";

  enum class Cell : uint8_t { kRnn, kGru, kLateResetGru, kLstm };

  Cell cell = Cell::kRnn;
  bool reverse = false;
  bool has_lengths = false;

  std::string Describe() const {
    constexpr const char* kCells[] = {"rnn", "gru", "gru, linear before reset", "lstm"};
    return std::string(kCells[static_cast<int>(cell)]) + (reverse ? ", reverse" : "");
  }
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_RECURRENCE_H_
