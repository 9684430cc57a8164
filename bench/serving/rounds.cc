#include "bench/serving/rounds.h"

#include <cstdlib>
#include <fstream>

#include "absl/strings/str_format.h"
#include "bench/serving/load.h"

namespace tensord::bench {

void Compare(const Row& row, double seconds, absl::FunctionRef<double(double)> ours,
             absl::FunctionRef<double(double)> theirs) {
  const double round = seconds / (2 * kRounds + 2);
  std::vector<double> mine;
  std::vector<double> beside;
  std::vector<double> ratios;
  for (int i = -1; i < kRounds; ++i) {  // The first round only warms up.
    const double a = ours(round);
    const double b = theirs(round);
    if (i < 0) continue;
    mine.push_back(a);
    beside.push_back(b);
    ratios.push_back(a / b);
  }
  const double ratio = Median(ratios);
  absl::PrintF("| %s | %.*f | %.*f | %.2f (%.2f to %.2f) |\n", row.what, row.decimals, Median(mine),
               row.decimals, Median(beside), ratio, std::ranges::min(ratios),
               std::ranges::max(ratios));
  (void)std::fflush(stdout);
  const char* file = std::getenv("TENSORD_BENCH_RATIOS");  // NOLINT(concurrency-mt-unsafe)
  if (file != nullptr && *file != 0) {
    std::ofstream(file, std::ios::app)
        << row.group << '\t' << row.what << '\t' << (row.is_time ? 1 / ratio : ratio) << '\n';
  }
}

}  // namespace tensord::bench
