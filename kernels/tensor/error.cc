#include "kernels/tensor/error.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace tensord {
namespace {

constexpr std::string_view kReasonKey = "tensord/reason";
constexpr std::string_view kSubjectKey = "tensord/subject";

// At most `limit` bytes, ending between two UTF-8 characters.
std::string_view Cut(std::string_view text, size_t limit) {
  if (text.size() <= limit) return text;
  while (limit > 0 && (static_cast<uint8_t>(text[limit]) & 0xc0) == 0x80) --limit;
  return text.substr(0, limit);
}

// Protobuf has such a check, but the kernels do not link it.
bool IsWellFormed(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<uint8_t>(text[at++]);
    if (lead < 0x80) continue;
    const size_t more = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    if (lead < 0xc2 || lead > 0xf4 || more > text.size() - at) return false;
    uint32_t code = lead & (0x3fU >> more);
    for (const size_t end = at + more; at < end; ++at) {
      if ((static_cast<uint8_t>(text[at]) & 0xc0) != 0x80) return false;
      code = code << 6 | (static_cast<uint8_t>(text[at]) & 0x3f);
    }
    const uint32_t least = more == 1 ? 0x80 : more == 2 ? 0x800 : 0x10000;
    if (code < least || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
  }
  return true;
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char from : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replace = diagonal + (absl::ascii_tolower(from) != absl::ascii_tolower(b[j]));
      diagonal = row[j + 1];
      row[j + 1] = std::min({replace, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

absl::Status MakeError(absl::StatusCode code, std::string_view reason, std::string_view subject,
                       std::string_view message) {
  absl::Status status(code, message);
  status.SetPayload(kReasonKey, absl::Cord(reason));
  if (!subject.empty()) status.SetPayload(kSubjectKey, absl::Cord(Cut(subject, 512)));
  return status;
}

absl::Status LimitExceeded(std::string_view flag, std::string_view what) {
  return MakeError(absl::StatusCode::kResourceExhausted, "LIMIT_EXCEEDED", flag,
                   absl::StrCat(what, " (--", flag, ")"));
}

std::string ErrorReason(const absl::Status& status) {
  const auto reason = status.GetPayload(kReasonKey);
  return reason ? std::string(*reason) : absl::StatusCodeToString(status.code());
}

std::string ErrorSubject(const absl::Status& status) {
  return std::string(status.GetPayload(kSubjectKey).value_or(absl::Cord()));
}

absl::Status Within(std::string_view where, const absl::Status& status) {
  if (status.ok() || where.empty()) return status;
  absl::Status result(status.code(), absl::StrCat(where, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& value) { result.SetPayload(key, value); });
  return result;
}

std::string Quote(std::string_view text) {
  const std::string_view shown = Cut(text, 80);
  // An error travels in a protobuf string, which a client cannot parse unless it is UTF-8.
  return absl::StrCat("\"",
                      IsWellFormed(shown) ? absl::Utf8SafeCEscape(shown) : absl::CHexEscape(shown),
                      shown.size() < text.size() ? "..." : "", "\"");
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, bytes == 1 ? " byte" : " bytes");
  auto size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024; ++unit) size /= 1024;
  return absl::StrFormat("%.4g %ciB", size, "KMGTPE"[unit]);
}

std::string Suggest(std::string_view wanted, absl::Span<const std::string_view> candidates) {
  if (wanted.size() > 64) return "";
  const size_t tolerance = std::max<size_t>(2, wanted.size() / 3);
  std::vector<std::pair<size_t, std::string_view>> near;
  for (const std::string_view candidate : candidates) {
    if (candidate.size() > 80) continue;
    size_t distance = EditDistance(wanted, candidate);
    if (wanted.size() >= 4 && candidate.starts_with(wanted))
      distance = std::min(distance, tolerance);
    if (distance <= tolerance && distance < std::max(wanted.size(), candidate.size())) {
      near.emplace_back(distance, candidate);
    }
  }
  if (near.empty()) return "";
  std::ranges::sort(near);
  std::string text = "; did you mean ";
  for (size_t i = 0; i < std::min<size_t>(near.size(), 3); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : " or ", Quote(near[i].second));
  }
  return text + "?";
}

}  // namespace tensord
