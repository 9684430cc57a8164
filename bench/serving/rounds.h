#ifndef TENSORD_BENCH_SERVING_ROUNDS_H_
#define TENSORD_BENCH_SERVING_ROUNDS_H_

#include "absl/functional/function_ref.h"

namespace tensord::bench {

inline constexpr int kRounds = 11;

struct Row {
  const char* what;
  const char* group;  // In the chart.
  int decimals = 0;
  bool is_time = false;  // Less is better.
};

// Takes turns between two measurements, each of which gets the seconds that it may take, and prints
// a row of their medians and ratios. If TENSORD_BENCH_RATIOS names a file, adds the ratio to it.
void Compare(const Row& row, double seconds, absl::FunctionRef<double(double)> ours,
             absl::FunctionRef<double(double)> theirs);

}  // namespace tensord::bench

#endif  // TENSORD_BENCH_SERVING_ROUNDS_H_
