// Turns a matrix product or a convolution into a library's problem. The library only sums: a Map
// then adds the bias and applies the activation.
#ifndef TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_STEP_H_
#define TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_STEP_H_

#include <optional>
#include <string>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/libraries/library.h"

namespace tensord::cuda {

// Whether it is a product or a convolution of floats.
bool SuitsLibrary(const Step& step);

struct LibraryStep {
  LibraryProblem problem;
  bool swapped = false;  // The step's first input is the problem's b.
  double alpha = 1;
  // The room that the sums take at the start of the scratch; 0 if they go straight to the output.
  size_t staged_bytes = 0;
  // Its inputs are the sums and, if the step has one, the step's third input.
  std::optional<Step> finish;
};

// For a step that SuitsLibrary; nothing if no problem expresses it. A library goes on after a
// fault. With `spare_output` it therefore leaves the output to the Map, which does not.
std::optional<LibraryStep> ToLibraryStep(const Step& step, const StepContext& context,
                                         bool spare_output);

// The same only for equal problems.
std::string KeyOf(const LibraryProblem& problem);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_STEP_H_
