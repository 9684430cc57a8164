// What the targets that read files share.
#ifndef TENSORD_TESTS_FUZZ_FILES_H_
#define TENSORD_TESTS_FUZZ_FILES_H_

#include <optional>

#include "formats/files/reader.h"
#include "tests/fuzz/target.h"

namespace tensord::fuzz {

// The path of a file in memory that holds `bytes`, until the next call.
std::string AsFile(std::string_view bytes, std::string_view extension);

struct Contents {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::string bytes;  // The first 256 KiB.

  bool operator==(const Contents&) const = default;
};

// Reads a tensor as tensorctl does, at once and then in odd pieces, which must agree.
std::optional<Contents> ReadBothWays(const files::TensorFile& file, std::string_view name,
                                     const files::ReadOptions& options = {});

// Changes bytes, or a number that is written in digits, or splices in a part of `other`.
void MutateText(std::string& text, std::string_view other, Dice& dice);

}  // namespace tensord::fuzz

#endif  // TENSORD_TESTS_FUZZ_FILES_H_
