// The index of a .safetensors file.
#ifndef TENSORD_FORMATS_SAFETENSORS_H_
#define TENSORD_FORMATS_SAFETENSORS_H_

#include <string>
#include <vector>

#include "formats/input_file.h"

namespace tensord {

struct StoredTensor {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  size_t offset = 0;  // From the start of the file. It need not be aligned.
  size_t bytes = 0;
};

// In the order of the file, which they fill without a gap. What this takes is added to `memory`.
absl::StatusOr<std::vector<StoredTensor>> ReadSafetensorsIndex(const InputFile& file,
                                                               Allowance& memory);

// As a header spells it: "F32".
std::string_view SafetensorsDTypeName(DType dtype);

}  // namespace tensord

#endif  // TENSORD_FORMATS_SAFETENSORS_H_
