#ifndef TENSORD_FORMATS_FILES_TRANSPOSE_H_
#define TENSORD_FORMATS_FILES_TRANSPOSE_H_

#include "formats/files/io.h"
#include "kernels/tensor/shape.h"

namespace tensord::files {

// A row-major copy, in a spool, of the column-major elements at `offset`. There must be some.
absl::StatusOr<FilePtr> ToRowMajor(const InputFile& file, size_t offset, DType dtype, Dims shape);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_TRANSPOSE_H_
