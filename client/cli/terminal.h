// All that tensorctl prints. Text from a server or a file passes through Safe or JsonString.
#ifndef TENSORD_CLIENT_CLI_TERMINAL_H_
#define TENSORD_CLIENT_CLI_TERMINAL_H_

#include <chrono>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tensord/client.h"

namespace tensord::client::cli {

// Spells out what a terminal would act on: control characters, line breaks, marks that reorder
// text, and bytes that are not UTF-8.
std::string Safe(std::string_view text);

// To standard output, as it is.
void Print(std::string_view trusted);
template <typename... Parts>
void PrintLine(const Parts&... parts) {
  Print(Safe(absl::StrCat(parts...)) + "\n");
}
using Table = std::vector<std::vector<std::string>>;
void PrintTable(const Table& rows);
// Breaks the text at spaces. Lines after the first are indented as far as `lead` is long.
void PrintWrapped(std::string_view lead, std::string_view text);
// Fails if anything printed so far was not written.
Status FlushOutput();

// While it lives, what is printed to standard output is appended to `text` instead.
class Capture {
 public:
  explicit Capture(std::string& text);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();
};

// To standard error.
void PrintNote(std::string_view text);
void PrintError(const Status& status, bool json, int exit_code);

// "float32[2,3]"; and of a signature, "float32[batch,3]".
std::string Describe(const TensorType& type);
std::string Describe(const Parameter& parameter);

// These build JSON text from the JSON text of its parts.
using JsonFields = std::vector<std::pair<std::string, std::string>>;
std::string JsonObject(const JsonFields& fields);
std::string JsonList(const std::vector<std::string>& items);
std::string JsonString(std::string_view text);
std::string JsonStrings(const std::vector<std::string>& texts);
std::string Json(const Value& value);
std::string Json(const Parameter& parameter);
JsonFields ErrorFields(const Status& status);
void PrintJson(const std::string& json);

// Shows a transfer on standard error, if that is a terminal, once it has taken half a second.
class ProgressLine {
 public:
  explicit ProgressLine(bool wanted);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { Draw(""); }

  // Valid while this lives.
  CallOptions call_options();

 private:
  using Clock = std::chrono::steady_clock;

  void Update(const Progress& progress);
  void Draw(std::string line);

  const bool enabled_;
  Progress last_;
  Clock::time_point start_;
  Clock::time_point next_draw_;
  size_t drawn_ = 0;
};

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_TERMINAL_H_
