// Elements as people read them.
#ifndef TENSORD_FORMATS_DECIMAL_H_
#define TENSORD_FORMATS_DECIMAL_H_

#include <string>
#include <vector>

#include "kernels/tensor/element.h"
#include "kernels/tensor/tensor.h"

namespace tensord {

// The double nearest to the shortest decimal that reads back as `x`. A bfloat16 is written as the
// float32 whose upper half it is, so that its rounding shows: 3.140625, not 3.14.
double ShortestDecimal(float x);
double ShortestDecimal(Float16 x);
double ShortestDecimal(BFloat16 x);
inline double ShortestDecimal(double x) { return x; }

// "NaN", "Infinity" or "-Infinity", for a number that is not finite.
std::string_view NonFiniteName(double x);

// A host tensor, a row to a line, with the middle of long rows and of many rows left out.
std::vector<std::string> Preview(const Tensor& tensor);

}  // namespace tensord

#endif  // TENSORD_FORMATS_DECIMAL_H_
