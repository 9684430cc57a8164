// The values of parameters, as people type them.
#ifndef TENSORD_CLIENT_CLI_VALUES_H_
#define TENSORD_CLIENT_CLI_VALUES_H_

#include <string_view>

#include "tensord/request.h"

namespace tensord::client::cli {

// A number, true or false; a list, as [1,[2,3]] or ["a",b], or of numbers also as 1,2; else text.
Result<Value> ParseValue(std::string_view text);
// "2,3" or "[2,3]".
Result<Shape> ParseShape(std::string_view text);

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_VALUES_H_
