// Turns a matrix product or a convolution into a library's problem. If the library cannot add its
// other inputs and apply its activation, it only sums, and a Map does the rest.
#ifndef TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_STEP_H_
#define TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_STEP_H_

#include <optional>
#include <string>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/libraries/library.h"
#include "kernels/graph/primitives/contraction.h"

namespace tensord::cuda {

// Whether it is a product or a convolution of floats.
bool SuitsLibrary(const Step& step);

// What is trusted, or not, as a whole, for each dtype.
enum class LibraryUse : uint8_t { kProduct, kConvolution, kTransposedConvolution, kChannelsLast };

// Of a step that SuitsLibrary. A pointwise convolution with the channels last is a product.
LibraryUse UseOf(const Step& step);

// What a library may be asked to do beside the sums. Some ReLUs turn NaN into 0.
enum class Fusing : uint8_t { kNothing, kTerms, kTermsAndRelu };

struct LibraryStep {
  LibraryProblem problem;
  bool swapped = false;  // The step's first input is the problem's b.
  double alpha = 1;
  // The room that the sums take at the start of the scratch; 0 if they go straight to the output.
  size_t staged_bytes = 0;
  // Its inputs are the sums, and then as many of the step's inputs from the third on as it needs.
  std::optional<Step> finish;
};

// For a step that SuitsLibrary; nothing if no problem expresses it. A library goes on after a
// fault. With `spare_output` it therefore leaves the output to the Map, which does not.
std::optional<LibraryStep> ToLibraryStep(const Step& step, const StepContext& context,
                                         bool spare_output, Fusing fusing);

// Of a step that SuitsLibrary.
Epilogue EpilogueOf(const Step& step);

// The same only for equal problems.
std::string KeyOf(const LibraryProblem& problem);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_STEP_H_
