#include "formats/wire_explanation.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// The fields take about as much again.
constexpr size_t kMostTextBytes = size_t{384} << 10;
constexpr size_t kLongestField = 400;
constexpr size_t kLongestList = 32;

// Never cuts within a character.
std::string Shorten(std::string_view text) {
  if (text.size() <= kLongestField) return std::string(text);
  size_t end = kLongestField;
  while (end > 0 && (static_cast<uint8_t>(text[end]) & 0xC0) == 0x80) --end;
  return absl::StrCat(text.substr(0, end), "...");
}

std::string Counted(size_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Time(double seconds) {
  return seconds < 1e-3 ? absl::StrFormat("%.1f us", seconds * 1e6)
                        : absl::StrFormat("%.2f ms", seconds * 1e3);
}

// Returns the step as a line: "matmul float32[2,3]: relu; from mat_mul; fused with relu".
std::string WriteStep(const Step& step, v1::Explanation::Step& message) {
  message.set_kernel(step.primitive.name());
  message.set_detail(Shorten(step.primitive.Describe()));
  message.set_origin(Shorten(step.origin));
  std::string line = message.kernel();
  for (const View& output : absl::MakeSpan(step.outputs).subspan(0, kLongestList)) {
    v1::TensorInfo& info = *message.add_outputs();
    info.set_dtype(DTypeName(output.dtype));
    info.mutable_shape()->Add(output.shape.begin(), output.shape.end());
    absl::StrAppend(&line, " ", output.dtype, FormatDims(output.shape));
  }
  if (!message.detail().empty()) absl::StrAppend(&line, ": ", message.detail());
  absl::StrAppend(&line, "; from ", message.origin());
  size_t left_out = 0;
  for (const std::string& origin : step.fused) {
    std::string shown = Shorten(origin);
    // One node may have lowered to several of the steps.
    if (origin == step.origin || std::ranges::count(message.fused(), shown) != 0) continue;
    if (static_cast<size_t>(message.fused_size()) < kLongestList) {
      message.add_fused(std::move(shown));
    } else {
      ++left_out;
    }
  }
  if (left_out != 0) message.add_fused(absl::StrCat(left_out, " more"));
  if (!message.fused().empty()) {
    absl::StrAppend(&line, "; fused with ", absl::StrJoin(message.fused(), ", "));
  }
  std::ranges::replace(line, '"', '\'');  // JSON would put a backslash before each.
  return line;
}

std::string Heading(size_t number, const Explanation::Part& part) {
  std::string line = absl::StrCat("part ", number, " on ", part.device, ": ",
                                  Counted(part.binding->steps.size(), "step"));
  if (!part.within.empty()) absl::StrAppend(&line, ", within ", Shorten(part.within));
  if (part.runs > 1) absl::StrAppend(&line, ", ", part.runs, " runs");
  double seconds = 0;
  for (const float step : part.step_seconds) seconds += step;
  if (!part.step_seconds.empty()) absl::StrAppend(&line, ", ", Time(seconds));
  std::ranges::replace(line, '"', '\'');
  return line;
}

}  // namespace

void WriteExplanation(const Explanation& explanation, v1::Explanation& message) {
  size_t text_bytes = 0;
  const auto add_line = [&](std::string line) {
    text_bytes += line.size();
    message.add_text(std::move(line));
  };
  size_t left_out = 0;
  for (const Explanation::Part& part : explanation.parts) {
    const std::vector<Step>& steps = part.binding->steps;
    left_out += steps.size();
    if (text_bytes > kMostTextBytes) continue;
    v1::Explanation::Part& written = *message.add_parts();
    written.set_device(part.device);
    written.set_within(Shorten(part.within));
    written.set_runs(part.runs);
    written.set_num_steps(std::ssize(steps));
    add_line(Heading(message.parts_size(), part));
    for (size_t i = 0; i < steps.size() && text_bytes <= kMostTextBytes; ++i, --left_out) {
      v1::Explanation::Step& step = *written.add_steps();
      std::string time;
      if (i < part.step_seconds.size()) {
        step.set_time_us(part.step_seconds[i] * 1e6F);
        time = absl::StrFormat("%10s  ", Time(part.step_seconds[i]));
      }
      add_line(absl::StrFormat("%4d. %s%s", i + 1, time, WriteStep(steps[i], step)));
    }
  }
  std::string note = Shorten(explanation.note);
  if (left_out != 0) {
    absl::StrAppend(&note, note.empty() ? "" : "; ", "the last ", Counted(left_out, "step"),
                    " did not fit in the reply");
  }
  message.set_peak_bytes(explanation.peak_bytes);
  add_line(absl::StrCat("peak memory: ", FormatBytes(explanation.peak_bytes)));
  if (!note.empty()) add_line("note: " + note);
  message.set_note(std::move(note));
}

}  // namespace tensord
