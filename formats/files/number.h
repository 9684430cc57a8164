// Numbers between text and elements. Nothing is lost on the way but by the rounding of a float.
#ifndef TENSORD_FORMATS_FILES_NUMBER_H_
#define TENSORD_FORMATS_FILES_NUMBER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/dtype.h"

namespace tensord::files {

struct Number {
  enum class Kind : uint8_t { kBool, kInteger, kFloat };

  Kind kind = Kind::kFloat;  // How it is written: 1.0 is a float.
  double value = 0;          // The nearest.
  // Set if it is exactly a whole number, of a magnitude below 2^64.
  std::optional<uint64_t> magnitude;
  bool overflows = false;  // Even a double.
  // As 1.23457E+15, which is what a spreadsheet leaves of a long id.
  bool abridged = false;
};

// Decimal, with Fortran's D for an E if need be; or nan, inf, infinity, true or false in any case.
std::optional<Number> ParseNumber(std::string_view text);

Number LoadNumber(DType dtype, const char* element);

// The message of the error reads on from the number: "is not a whole number, ...".
absl::Status StoreNumber(const Number& number, DType dtype, char* element);

// The shortest text that reads back the same. A float never looks like an integer.
void AppendElement(DType dtype, const char* element, std::string& text);

// Sees every number of a text before any is stored, and so finds its dtype or its first misfit.
class Census {
 public:
  explicit Census(std::optional<DType> wanted) : wanted_(wanted) {}

  // `where` gives the place and the text: `line 3: "0.5"`.
  absl::Status Add(const Number& number, absl::FunctionRef<std::string()> where);
  absl::StatusOr<DType> Finish(std::vector<std::string>& notes) const;

 private:
  std::optional<DType> wanted_;
  bool integers_ = false;
  bool floats_ = false;
  // The first of each.
  std::string bool_, negative_, beyond_int64_, beyond_uint64_, beyond_float32_, rounded_;
};

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_NUMBER_H_
