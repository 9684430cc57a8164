#ifndef TENSORD_FORMATS_FILES_JSON_LISTS_H_
#define TENSORD_FORMATS_FILES_JSON_LISTS_H_

#include "formats/files/archive.h"
#include "formats/files/json_lexer.h"

namespace tensord::files {

// Checks the number or the nested lists that `lexer` is at, and leaves it after them. The elements
// come from a second reading.
absl::StatusOr<Elements> ReadJsonLists(JsonLexer& lexer, std::optional<DType> dtype);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_JSON_LISTS_H_
