// What a run did, or would do, for a person to read.
#ifndef TENSORD_KERNELS_RUNTIME_EXPLANATION_H_
#define TENSORD_KERNELS_RUNTIME_EXPLANATION_H_

#include <memory>
#include <string>
#include <vector>

#include "kernels/graph/binding.h"

namespace tensord {

struct Explanation {
  // One binding, however often it ran.
  struct Part {
    std::shared_ptr<const Binding> binding;
    std::string within;  // The control-flow nodes around it, outermost first; else empty.
    std::string device;
    int64_t runs = 0;
    // For each step, summed over the runs; empty if nothing ran.
    std::vector<float> step_seconds;
  };

  std::vector<Part> parts;
  // The most that results and working memory take at once, beside the inputs.
  size_t peak_bytes = 0;
  // What could not be planned without running, or was left out; else empty.
  std::string note;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_EXPLANATION_H_
