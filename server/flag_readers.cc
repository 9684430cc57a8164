#include "server/flag_readers.h"

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kernels/tensor/error.h"
#include "server/quantities.h"

namespace tensord::flags {

Reader Address(std::string& to, bool may_be_off) {
  return {"ADDRESS", "an address", [&to, may_be_off](const std::string& text) {
            to = may_be_off && text == "off" ? "" : text;
            return text.find(':') != std::string::npos || (may_be_off && to.empty());
          }};
}

Reader Guarding(std::string& to, std::string type) {
  return {std::move(type), "left out, or not empty",
          [&to](const std::string& text) { return to = text, true; }, /*refuses_empty=*/true};
}

Reader Switch(bool& to) {
  return {"", "true or false", [&to](const std::string& text) {
            return absl::SimpleAtob(text.empty() ? "false" : text, &to);
          }};
}

Reader Count(uint64_t& to, uint64_t most, std::optional<uint64_t> automatic) {
  return {"N", absl::StrCat("a whole number from 1 to ", most), [=, &to](const std::string& text) {
            if (automatic && text == "auto") return to = *automatic, true;
            return absl::SimpleAtoi(text, &to) && to >= 1 && to <= most;
          }};
}

Reader Size(uint64_t& to, uint64_t least, uint64_t most, std::optional<uint64_t> automatic) {
  return {"SIZE",
          absl::StrCat("a size such as 512MiB or 8G, from ", FormatBytes(least), " to ",
                       FormatBytes(most)),
          [=, &to](const std::string& text) {
            if (automatic && text == "auto") return to = *automatic, true;
            to = ParseSize(text).value_or(0);
            return to >= least && to <= most;
          }};
}

Reader Time(absl::Duration& to, bool may_be_zero) {
  return {"TIME", absl::StrCat("a time such as 500ms or 2s", may_be_zero ? "" : ", above zero"),
          [=, &to](const std::string& text) {
            to = ParseDuration(text).value_or(-absl::Seconds(1));
            return to > absl::ZeroDuration() || (may_be_zero && to == absl::ZeroDuration());
          }};
}

Reader Fraction(double& to) {
  return {"FRACTION", "a number from 0 to 1", [&to](const std::string& text) {
            return absl::SimpleAtod(text, &to) && to >= 0 && to <= 1;
          }};
}

Reader Url(std::string& to) {
  return {"URL", "http://HOST:PORT or https://HOST:PORT", [&to](const std::string& text) {
            std::string_view rest = absl::StripSuffix(text, "/");
            to = rest;
            if (!absl::ConsumePrefix(&rest, "http://") && !absl::ConsumePrefix(&rest, "https://")) {
              return text.empty();
            }
            const size_t colon = rest.rfind(':');
            uint16_t port = 0;
            return colon != 0 && colon != std::string_view::npos &&
                   rest.find_first_of("/@ ") == std::string_view::npos &&
                   absl::SimpleAtoi(rest.substr(colon + 1), &port) && port != 0;
          }};
}

}  // namespace tensord::flags
