// A tensor as NumPy's print() shows it with the default options.
#ifndef TENSORD_CLIENT_CLI_ARRAY_TEXT_H_
#define TENSORD_CLIENT_CLI_ARRAY_TEXT_H_

#include <span>
#include <string>
#include <vector>

#include "tensord/tensor.h"

namespace tensord::client::cli {

// Keeps only the elements that are shown, so the tensor may be of any size. NumPy has no bfloat16:
// those are shown as float32.
class ArrayText {
 public:
  // Fails if so many axes are short that millions of elements would be shown.
  static Result<ArrayText> For(TensorType type);

  // The tensor's next bytes, cut anywhere.
  void Add(std::span<const std::byte> bytes);
  // Once all have come. Without a final line break.
  std::string ToString() const;

 private:
  bool Elided(size_t axis) const;
  void FindShown(size_t axis, size_t position);
  std::string Nested(size_t axis, const std::string*& word) const;

  TensorType type_;
  std::vector<size_t> shown_;  // Flat positions, rising.
  std::string kept_;           // Their bytes, as far as they have come.
  size_t seen_ = 0;
};

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_ARRAY_TEXT_H_
