#include "formats/files/csv_layout.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "formats/files/csv_sample.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

using Rows = absl::Span<const SampleRow>;

absl::StatusOr<std::optional<char>> ParseDelimiter(std::string_view text) {
  if (text.empty()) return std::nullopt;
  if (text == "tab" || text == "\\t") return '\t';
  if (text == "space") return kBlanks;
  if (text == "none") return kNoDelimiter;
  if (text.size() == 1 && absl::ascii_isascii(text[0]) && !absl::ascii_isalnum(text[0]) &&
      !absl::StrContains("\"+-.\r\n", text[0])) {
    return text[0];
  }
  return Invalid(Show(text), " cannot be a delimiter; --delimiter takes tab, space, none, or one ",
                 "character that is no part of a number");
}

absl::Status ReadOptionsInto(const CsvOptions& options, CsvLayout& layout) {
  if (options.skip_rows.value_or(0) < 0 || options.skip_columns.value_or(0) < 0) {
    return Invalid("--skip-rows and --skip-columns cannot be negative");
  }
  layout.label_columns = options.skip_columns.value_or(0);
  const std::string thousands = options.thousands == "space" ? " " : options.thousands;
  if (thousands.size() > 1 || thousands.find_first_not_of(",.' ") == 0) {
    return Invalid("--thousands takes , . ' or space, not ", Show(thousands));
  }
  if (options.decimal.size() > 1 || options.decimal.find_first_not_of(",.") == 0) {
    return Invalid("--decimal takes . or , but not ", Show(options.decimal));
  }
  if (!thousands.empty() && thousands == options.decimal) {
    return Invalid("--decimal and --thousands must differ");
  }
  layout.thousands = thousands[0];
  layout.decimal = thousands == "," ? '.' : thousands == "." ? ',' : options.decimal[0];
  layout.skip_empty_rows = options.missing == "skip";
  layout.missing = ParseNumber(options.missing);
  if (!options.missing.empty() && !layout.missing && !layout.skip_empty_rows) {
    return Invalid("--missing takes a number, nan or skip, not ", Show(options.missing));
  }
  return absl::OkStatus();
}

// The delimiter of a first line such as sep=; which tells Excel of it.
std::optional<char> TakeSepLine(Cursor& cursor) {
  std::string_view text = cursor.Ahead(8);
  text = text.substr(0, text.find_first_of("\r\n"));
  if (absl::ConsumePrefix(&text, "\"")) absl::ConsumeSuffix(&text, "\"");
  if (text.size() != 5 || !absl::StartsWithIgnoreCase(text, "sep=")) return std::nullopt;
  const std::optional<char> delimiter = ParseDelimiter(text.substr(4)).value_or(std::nullopt);
  if (delimiter) cursor.SkipLine();
  return delimiter;
}

// Splits a sample into what comes before the numbers and the rest, and measures the rest. A row or
// a column is left out only if it cannot be data; where it might be, the user is asked.
class Surveyor {
 public:
  Surveyor(const CsvOptions& options, const Sample& sample, CsvLayout& layout)
      : options_(options), sample_(sample), layout_(layout), body_(sample.rows) {}

  absl::Status Survey(bool delimiter_is_guessed) {
    if (!options_.skip_rows) SplitHead();
    if (body_.empty()) return NoNumbers();
    layout_.first_line = body_[0].line;
    for (const SampleRow& row : body_) used_ = std::max(used_, row.used);
    TD_RETURN_IF_ERROR(FindHeader());
    layout_.has_header = header_ != nullptr;
    TD_RETURN_IF_ERROR(CheckHead());
    // In one column, no neighbour tells a header from a value with a remark.
    if (used_ == 1 && !head_.empty() && HasNumberInIt(head_.back().corner)) {
      return Invalid("line ", head_.back().line, ": ", head_.back().shown, " is not a number, but ",
                     "has one in it; if it is a title, give --skip-rows ", layout_.body_line - 1);
    }
    if (delimiter_is_guessed) TD_RETURN_IF_ERROR(CheckForOneColumn());
    if (!options_.skip_rows && header_ == nullptr) TD_RETURN_IF_ERROR(CheckForNumericHeader());
    TD_RETURN_IF_ERROR(FindIndex());
    return Measure();
  }

 private:
  template <typename... Parts>
  void Note(const Parts&... parts) {
    layout_.notes.push_back(absl::StrCat(parts...));
  }

  bool IsText(const SampleRow& row) const {
    if (row.numbers > 0) return false;
    // A title may lie wholly in the columns of labels.
    return row.names > 0 || (row.used == 0 && !row.corner.empty() &&
                             (!layout_.missing || row.cells <= layout_.label_columns));
  }

  // Whether the first column of `rows` is words, or counts from 0 or 1.
  static bool HasIndex(Rows rows) {
    const auto counts_from = [&](int64_t next) {
      return std::ranges::all_of(
          rows, [&](const SampleRow& row) { return row.corner == absl::StrCat(next++); });
    };
    return counts_from(0) || counts_from(1) || std::ranges::all_of(rows, [](const SampleRow& row) {
             return !IsMissing(row.corner) && !ParseCell(row.corner, {'.', true}) &&
                    !ParseCell(row.corner, {',', true});
           });
  }

  void SplitHead() {
    constexpr size_t kMostNoted = 5;
    size_t count = 0;
    for (size_t i = 0; i < body_.size() && (IsText(body_[i]) || body_[i].used == 0); ++i) {
      if (IsText(body_[i])) count = i + 1;
    }
    // What pandas writes over an array: ,0,1,2
    if (count + 1 < body_.size() && body_[count].corner.empty() && body_[count].counts &&
        body_[count].numbers > 0 && body_[count].numbers == body_[count].cells - 1 &&
        HasIndex(body_.subspan(count + 1))) {
      ++count;
    }
    head_ = body_.first(count);
    body_.remove_prefix(count);
    if (head_.empty()) return;
    layout_.body_line = head_.back().next_line;
    if (count > kMostNoted) {
      Note("skipped lines ", head_[0].line, " to ", layout_.body_line - 1, ", which hold no data");
      return;
    }
    for (const SampleRow& row : head_) {
      Note("line ", row.line, ": skipped ", row.shown, " as a title or a header");
    }
  }

  absl::Status NoNumbers() const {
    TD_RETURN_IF_ERROR(sample_.status);
    if (head_.empty()) return Invalid("it holds no row from line ", layout_.start.line, " on");
    return Invalid("no number was found up to line ", head_.back().line, ", which is ",
                   head_.back().shown, "; if there are any, give --delimiter or --skip-rows");
  }

  absl::Status FindHeader() {
    const SampleRow& first = body_[0];
    for (const SampleRow& row : head_) {
      const bool fits = row.used == used_ || (row.used >= first.used && row.used <= first.cells);
      if (fits && (header_ == nullptr || row.names >= header_->names)) header_ = &row;
    }
    if (header_ != nullptr || head_.empty() || head_.back().names < 2 || !first.all_numbers()) {
      return absl::OkStatus();
    }
    const SampleRow& last = head_.back();
    // R leaves the column of row names out of the header.
    const bool indexed = last.used + 1 == used_ && HasIndex(body_);
    if (indexed && options_.skip_columns) return absl::OkStatus();
    // Between blanks, the words of a title cannot be told from names.
    if (sample_.delimiter == kBlanks && !indexed) return absl::OkStatus();
    return Invalid("line ", last.line, " names ", last.used, " columns, but line ", first.line,
                   " has ", first.used, "; ",
                   indexed ? "if the first is an index, give --skip-columns 1; "
                   : sample_.delimiter == ',' && first.used > last.used
                       ? "numbers with commas in them need quotes, or another delimiter; "
                       : "",
                   "if line ", last.line, " is a title, give --skip-rows ", last.next_line - 1);
  }

  absl::Status CheckHead() const {
    // Below a row of names, a row of units is skipped. One that tells of failures may be data.
    for (size_t i = 1; i < head_.size(); ++i) {
      const SampleRow& row = head_[i];
      if (row.excuses > 0 && row.excuses == row.names && row.used == used_) {
        return Invalid("line ", row.line, ": ", row.shown, " may be a row whose values failed; ",
                       "write NaN for those, or if it is a header, give --skip-rows ",
                       layout_.body_line - 1);
      }
    }
    // A spreadsheet that took each line for one cell saves "a,b" above "1,2".
    const auto is_joined = [](const SampleRow& row) {
      return row.quoted == 1 && absl::StrContains(row.corner, ',') &&
             !absl::StrContains(row.corner, ", ");
    };
    if (used_ == 1 && layout_.decimal == '\0' && !head_.empty() && is_joined(head_.back()) &&
        std::ranges::all_of(body_, is_joined)) {
      return Invalid("line ", body_[0].line, ": ", body_[0].shown,
                     " may be one number, or a whole ",
                     "row in quotes; for one give --decimal , and for a row remove the quotes");
    }
    return absl::OkStatus();
  }

  // Lines such as 1,5 are two columns, or one with decimal commas.
  absl::Status CheckForOneColumn() {
    const bool commas = sample_.delimiter == ',';
    if (used_ < 2 || (!commas && sample_.delimiter != kBlanks) ||
        !std::ranges::all_of(body_, &SampleRow::one_number) || (commas && header_ != nullptr)) {
      return absl::OkStatus();
    }
    const auto* odd = std::ranges::find_if(body_, &SampleRow::odd_zero);
    const SampleRow& row =
        odd != body_.end() ? *odd : *std::ranges::max_element(body_, {}, &SampleRow::used);
    const std::string_view as_one = commas ? "--decimal , or --thousands ," : "--thousands space";
    const std::string_view as_several = commas ? "--delimiter ," : "--delimiter space";
    const auto is_lone = [](const SampleRow& each) { return each.cells == 1; };
    if (odd != body_.end() || std::ranges::any_of(body_, is_lone) ||
        (!head_.empty() && head_.back().cells == 1)) {
      return Invalid("line ", row.line, ": ", row.shown, " may be one number or ", row.used,
                     "; for one give ", as_one, " and for columns ", as_several);
    }
    Note("line ", row.line, ": ", row.shown, " is read as ", row.used,
         " columns; if it is one number, give ", as_one);
    return absl::OkStatus();
  }

  absl::Status CheckForNumericHeader() {
    const SampleRow& first = body_[0];
    const Rows rest = body_.subspan(1);
    if (rest.empty() || first.integers == 0 || first.integers != first.used - layout_.label_columns)
      return absl::OkStatus();
    const bool quoted = first.quoted == first.integers &&
                        std::ranges::none_of(rest, [](const SampleRow& r) { return r.quoted > 0; });
    const bool floats =
        std::ranges::none_of(rest, [](const SampleRow& r) { return r.integers > 0; });
    if (quoted || (first.counts && floats && first.integers > 1)) {
      return Invalid("line ", first.line, ": ", first.shown, " may be a header, ",
                     quoted ? "as only it is in quotes" : "as pandas numbers its columns so",
                     "; give --skip-rows ", first.line, " if it is, or --skip-rows ",
                     first.line - 1, " if it is data");
    }
    if (first.counts && !(used_ == 1 && HasIndex(body_))) {
      Note("line ", first.line, ": ", first.shown, " is read as data; if it is the header that ",
           "pandas writes, give --skip-rows ", first.line);
    } else if (floats && first.integers > 1) {
      Note("line ", first.line, ": ", first.shown, " is read as data, though only it has whole ",
           "numbers; if it is a header, give --skip-rows ", first.line);
    }
    return absl::OkStatus();
  }

  absl::Status FindIndex() {
    if (options_.skip_columns || header_ == nullptr || header_->cells < 2 ||
        (!header_->corner.empty() && header_->corner != "Unnamed: 0") ||
        std::ranges::all_of(body_, [](const SampleRow& row) { return row.corner.empty(); })) {
      return absl::OkStatus();
    }
    if (!HasIndex(body_)) {
      return Invalid("line ", header_->line, ": column 1 has no name, so it may be an index; give ",
                     "--skip-columns 1 if it is, or --skip-columns 0 if it is data");
    }
    layout_.label_columns = 1;
    Note("skipped column 1, which has no name, as an index; --skip-columns 0 keeps it");
    return absl::OkStatus();
  }

  absl::Status Measure() {
    const SampleRow& first = body_[0];
    // With a value for them, empty columns at the edges are data unless a header says otherwise.
    const bool keep_edges = layout_.missing && header_ == nullptr;
    int64_t end = keep_edges ? first.cells : std::min(first.cells, std::max<int64_t>(used_, 1));
    int64_t indent = keep_edges ? 0 : end;
    for (const SampleRow& row : body_) indent = std::min(indent, row.indent);
    layout_.width_line = first.line;
    if (header_ != nullptr) {
      indent = std::min(indent, header_->indent);
      if (header_->used > end) layout_.width_line = header_->line;
      end = std::max(end, header_->used);
    }
    layout_.first_column = std::max(indent, layout_.label_columns);
    layout_.width = end - layout_.first_column;
    if (layout_.width <= 0) {
      return Invalid("line ", first.line, ": ", first.shown, " has nothing after column ",
                     layout_.first_column);
    }
    if (layout_.first_column > layout_.label_columns) {
      Note("skipped the empty cells before column ", layout_.first_column + 1);
    }
    if (first.cells > end) Note("skipped the empty cells after column ", end);
    return absl::OkStatus();
  }

  const CsvOptions& options_;
  const Sample& sample_;
  CsvLayout& layout_;
  Rows head_;
  Rows body_;
  const SampleRow* header_ = nullptr;  // The row of the head that names the columns.
  int64_t used_ = 0;                   // The most of any row of the body.
};

}  // namespace

absl::StatusOr<CsvLayout> FindLayout(const FilePtr& file, const CsvOptions& options) {
  CsvLayout layout;
  TD_RETURN_IF_ERROR(ReadOptionsInto(options, layout));
  TD_ASSIGN_OR_RETURN(std::optional<char> delimiter, ParseDelimiter(options.delimiter));
  Cursor cursor(file);
  if (const std::optional<char> stated = TakeSepLine(cursor)) {
    layout.notes.emplace_back("line 1: skipped sep=, which names the delimiter");
    if (!delimiter) delimiter = stated;
  }
  while (cursor.line() <= options.skip_rows.value_or(0) && cursor.Peek() != Cursor::kEnd) {
    cursor.SkipLine();
  }
  layout.start = cursor.position();

  const Sample sample =
      delimiter ? TakeSample(file, layout, *delimiter) : TakeBestSample(file, layout);
  layout.delimiter = sample.delimiter;
  // Between commas, a space is more likely a comma that was forgotten.
  layout.spaces_in_numbers = layout.thousands == ' ' || sample.delimiter != ',';
  TD_RETURN_IF_ERROR(Surveyor(options, sample, layout).Survey(!delimiter));
  return layout;
}

}  // namespace tensord::files
