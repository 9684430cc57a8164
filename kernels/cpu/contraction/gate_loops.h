// The gates of recurrent cells, for some units of one row at one time step.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_GATE_LOOPS_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_GATE_LOOPS_H_

#include <cstdint>

namespace tensord::cpu {

// Each pointer is at the first of the units. Strides are between gates, in elements.
struct Gates {
  int64_t units;
  const float* x;  // The inputs' share of each gate's sum.
  int64_t x_stride;
  const float* past;  // The state's share.
  int64_t past_stride;
  const float* h;
  const float* reset_bias;
  float* c;
  float* next_h;
};

struct GateLoops {
  using Loop = void (*)(const Gates& gates);

  Loop rnn;
  Loop lstm;
  Loop late_reset_gru;
  // A GRU that resets first: `reset` writes h times that gate to next_h, of which the third gate's
  // `past` is then the product.
  Loop reset;
  Loop gru;
};

const GateLoops& BestGateLoops();

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_GATE_LOOPS_H_
