// NumPy's .npy, alone or as a member of an .npz.
#ifndef TENSORD_FORMATS_FILES_NPY_H_
#define TENSORD_FORMATS_FILES_NPY_H_

#include "formats/files/archive.h"

namespace tensord::files {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// `stream` has `bytes` in all. `file`, if not null, holds the same bytes and saves a copy.
absl::StatusOr<Elements> ReadNpy(ByteStream stream, size_t bytes, FilePtr file);

// All that comes before the elements.
std::string NpyHeader(DType dtype, Dims shape);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_NPY_H_
