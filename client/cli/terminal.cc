#include "client/cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <system_error>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/arguments.h"
#include "formats/decimal.h"
#include "kernels/tensor/shape.h"

namespace tensord::client::cli {
namespace {

constexpr char32_t kNotUtf8 = 0x110000;

struct Character {
  char32_t code = 0;
  std::string_view bytes;
};

// Takes the first character off `text`, or one byte if it begins with none.
Character Take(std::string_view& text) {
  const auto first = static_cast<uint8_t>(text[0]);
  const size_t length = first < 0x80 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  char32_t code = length == 1 ? first : first & (0x7fU >> length);
  bool valid = first < 0x80 || (first >= 0xc2 && first <= 0xf4 && length <= text.size());
  for (size_t i = 1; valid && i < length; ++i) {
    valid = (static_cast<uint8_t>(text[i]) & 0xc0) == 0x80;
    code = code << 6 | (static_cast<uint8_t>(text[i]) & 0x3f);
  }
  constexpr std::array<char32_t, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  valid = valid && code >= kLeast[length] && code < kNotUtf8 && (code < 0xd800 || code > 0xdfff);
  const Character character{valid ? code : kNotUtf8, text.substr(0, valid ? length : 1)};
  text.remove_prefix(character.bytes.size());
  return character;
}

bool IsControl(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x61c || code == 0x200e ||
         code == 0x200f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

size_t Width(std::string_view text) {
  return std::ranges::count_if(text,
                               [](char c) { return (static_cast<uint8_t>(c) & 0xc0) != 0x80; });
}

void PrintToStderr(const std::string& trusted) {
  (void)std::fwrite(trusted.data(), 1, trusted.size(), stderr);
}

int write_error = 0;
std::string* captured = nullptr;

}  // namespace

std::string Safe(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const auto [code, bytes] = Take(text);
    if (code != kNotUtf8 && !IsControl(code)) {
      safe += bytes;
    } else if (bytes.size() == 1) {
      absl::StrAppendFormat(&safe, "\\x%02x", static_cast<uint8_t>(bytes[0]));
    } else {
      absl::StrAppendFormat(&safe, "\\u%04x", static_cast<uint32_t>(code));
    }
  }
  return safe;
}

void Print(std::string_view trusted) {
  if (captured != nullptr) {
    *captured += trusted;
  } else if (std::fwrite(trusted.data(), 1, trusted.size(), stdout) != trusted.size()) {
    write_error = errno;
  }
}

Capture::Capture(std::string& text) { captured = &text; }
Capture::~Capture() { captured = nullptr; }

void PrintTable(const Table& rows) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(Safe(row[i])));
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Safe(row[i]);
      absl::StrAppend(&line, cell, std::string(widths[i] - Width(cell) + 2, ' '));
    }
    line.erase(line.find_last_not_of(' ') + 1);
    Print(line + "\n");
  }
}

void PrintWrapped(std::string_view lead, std::string_view text) {
  constexpr size_t kColumns = 100;
  std::string line(lead);
  for (const std::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (line.size() > lead.size() && line.size() + 1 + word.size() > kColumns) {
      PrintLine(std::exchange(line, std::string(lead.size(), ' ')));
    }
    absl::StrAppend(&line, line.size() > lead.size() ? " " : "", word);
  }
  PrintLine(line);
}

Status FlushOutput() {
  if (std::fflush(stdout) != 0) write_error = errno;
  if (write_error == 0) return {};
  return FileError("standard output: ", std::generic_category().message(write_error));
}

void PrintNote(std::string_view text) { PrintToStderr(absl::StrCat("note: ", Safe(text), "\n")); }

void PrintError(const Status& status, bool json, int exit_code) {
  if (!json) return PrintToStderr(absl::StrCat("tensorctl: ", Safe(status.message), "\n"));
  JsonFields fields = ErrorFields(status);
  fields.emplace_back("exit_code", Json(exit_code));
  PrintToStderr(JsonObject({{"error", JsonObject(fields)}}) + "\n");
}

JsonFields ErrorFields(const Status& status) {
  return {{"code", JsonString(CodeName(status.code))},
          {"message", JsonString(status.message)},
          {"reason", JsonString(status.reason)},
          {"subject", JsonString(status.subject)}};
}

std::string Describe(const TensorType& type) {
  return absl::StrCat(DTypeName(type.dtype), FormatDims(type.shape));
}

std::string Describe(const Parameter& parameter) {
  std::vector<std::string> sizes;
  for (size_t i = 0; i < parameter.shape.size(); ++i) {
    const bool named = i < parameter.axis_names.size() && !parameter.axis_names[i].empty();
    sizes.push_back(parameter.shape[i] >= 0 ? absl::StrCat(parameter.shape[i])
                    : named                 ? parameter.axis_names[i]
                                            : "?");
  }
  return absl::StrCat(parameter.dtype ? DTypeName(*parameter.dtype) : "any", "[",
                      parameter.any_rank ? "..." : absl::StrJoin(sizes, ","), "]");
}

std::string JsonObject(const JsonFields& fields) {
  std::string json = "{";
  for (const auto& [name, value] : fields) {
    absl::StrAppend(&json, json.size() == 1 ? "" : ",", JsonString(name), ":", value);
  }
  return json + "}";
}

std::string JsonList(const std::vector<std::string>& items) {
  return absl::StrCat("[", absl::StrJoin(items, ","), "]");
}

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const auto [code, bytes] = Take(text);
    if (code == kNotUtf8 || IsControl(code)) {
      absl::StrAppendFormat(&json, "\\u%04x", code == kNotUtf8 ? 0xfffdU : uint32_t{code});
    } else {
      absl::StrAppend(&json, code == '"' || code == '\\' ? "\\" : "", bytes);
    }
  }
  return json + "\"";
}

std::string JsonStrings(const std::vector<std::string>& texts) {
  std::vector<std::string> items(texts.size());
  std::ranges::transform(texts, items.begin(), JsonString);
  return JsonList(items);
}

std::string Json(const Value& value) {
  if (const auto* flag = std::get_if<bool>(&value.data)) return *flag ? "true" : "false";
  if (const auto* number = std::get_if<int64_t>(&value.data)) return absl::StrCat(*number);
  if (const auto* number = std::get_if<uint64_t>(&value.data)) return absl::StrCat(*number);
  if (const auto* text = std::get_if<std::string>(&value.data)) return JsonString(*text);
  if (const auto* number = std::get_if<double>(&value.data)) {
    if (!std::isfinite(*number)) return JsonString(NonFiniteName(*number));
    std::array<char, 32> text;
    return {text.data(), std::to_chars(text.begin(), text.end(), *number).ptr};
  }
  std::vector<std::string> items;
  for (const Value& item : std::get<Value::List>(value.data)) items.push_back(Json(item));
  return JsonList(items);
}

std::string Json(const Parameter& parameter) {
  return JsonObject({{"name", JsonString(parameter.name)},
                     {"dtype", parameter.dtype ? JsonString(DTypeName(*parameter.dtype)) : "null"},
                     {"shape", parameter.any_rank ? "null" : FormatDims(parameter.shape)},
                     {"axis_names", JsonStrings(parameter.axis_names)},
                     {"has_default", Json(parameter.has_default)}});
}

void PrintJson(const std::string& json) { Print(json + "\n"); }

ProgressLine::ProgressLine(bool wanted) : enabled_(wanted && isatty(STDERR_FILENO) != 0) {}

CallOptions ProgressLine::call_options() {
  if (!enabled_) return {};
  return {.progress = [this](const Progress& progress) { Update(progress); }};
}

void ProgressLine::Update(const Progress& progress) {
  using std::chrono::milliseconds;
  const Clock::time_point now = Clock::now();
  if (last_.bytes == 0 || progress.sending != last_.sending || progress.bytes < last_.bytes) {
    start_ = now;
    next_draw_ = now + milliseconds(500);
  }
  last_ = progress;
  if (progress.bytes == progress.total) {
    last_ = {};
    return Draw("");
  }
  if (now < next_draw_) return;
  next_draw_ = now + milliseconds(100);

  const double rate = progress.bytes / std::chrono::duration<double>(now - start_).count();
  std::string line = progress.sending ? "sending " : "receiving ";
  if (progress.total > progress.bytes) {
    constexpr size_t kBar = 16;
    const double part = static_cast<double>(progress.bytes) / progress.total;
    absl::StrAppendFormat(&line, "%2d%% [%-*s] %s of %s, %s/s, %.0f s left",
                          static_cast<int>(part * 100), static_cast<int>(kBar),
                          std::string(static_cast<size_t>(part * kBar), '#'),
                          FormatBytes(progress.bytes), FormatBytes(progress.total),
                          FormatBytes(rate), std::ceil((progress.total - progress.bytes) / rate));
  } else {
    absl::StrAppend(&line, FormatBytes(progress.bytes), ", ", FormatBytes(rate), "/s");
  }
  Draw(std::move(line));
}

// Uses no escape sequence, so it suits any terminal, and a kill leaves none half done.
void ProgressLine::Draw(std::string line) {
  if (line.empty() && drawn_ == 0) return;
  winsize size = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1) {
    line.resize(std::min<size_t>(line.size(), size.ws_col - 1));
  }
  const size_t before = std::exchange(drawn_, line.size());
  line.resize(std::max(before, drawn_), ' ');
  PrintToStderr(absl::StrCat("\r", line, drawn_ == 0 ? "\r" : ""));
}

}  // namespace tensord::client::cli
