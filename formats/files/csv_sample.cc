#include "formats/files/csv_sample.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

std::optional<CellNumber> ParseAnyhow(std::string_view text, bool spaces) {
  const std::optional<CellNumber> number = ParseCell(text, {'.', spaces});
  return number ? number : ParseCell(text, {',', spaces});
}

void AddCell(const Cell& cell, bool spaces, SampleRow& row) {
  const std::string& text = cell.text;
  if (row.used == 0) row.indent = row.cells - 1;
  row.used = row.cells;
  row.quoted += cell.quoted;
  row.counts = row.counts && text == absl::StrCat(row.numbers);
  row.odd_zero = row.odd_zero ||
                 (row.cells == 1 ? text == "-0" : text[0] == '0' && absl::ascii_isdigit(text[1]));
  if (const std::optional<CellNumber> parsed = ParseAnyhow(text, spaces)) {
    ++row.numbers;
    row.integers += parsed->number.kind == Number::Kind::kInteger && parsed->thousands == '\0';
  } else if (IsName(text)) {
    ++row.names;
    row.excuses += IsExcuse(text);
  } else if (!IsMissing(text)) {
    ++row.others;
  }
}

absl::Status ReadRow(CellScanner& scanner, const CsvLayout& layout, char delimiter,
                     SampleRow& row) {
  constexpr size_t kLongestNumber = 64;
  const std::string_view ahead = scanner.cursor().Ahead(kLongestNumber);
  const std::string_view line = ahead.substr(0, ahead.find_first_of("\r\n"));
  row.one_number = ParseAnyhow(absl::StripAsciiWhitespace(line), true).has_value();
  row.line = scanner.cursor().line();
  row.shown = scanner.cursor().ShowLine();
  Cell cell;
  do {
    TD_RETURN_IF_ERROR(scanner.Next(cell));
    if (++row.cells == 1) row.corner = cell.text;
    if (row.cells > layout.label_columns && !cell.text.empty()) {
      AddCell(cell, cell.quoted || delimiter != ',', row);
    }
  } while (!cell.last);
  row.next_line = scanner.cursor().line();
  return absl::OkStatus();
}

// First the rows that are cut into nothing but numbers, then those with any.
std::pair<int, int> Score(const Sample& sample) {
  std::pair<int, int> score;
  for (const SampleRow& row : sample.rows) {
    score.first += row.used > 1 && row.all_numbers();
    score.second += row.cells > 1 && row.numbers > 0;
  }
  return score;
}

}  // namespace

bool Sample::has_quotes() const {
  return std::ranges::any_of(rows,
                             [](const SampleRow& r) { return r.quoted > 0 && r.numbers > 0; });
}

Sample TakeSample(const FilePtr& file, const CsvLayout& layout, char delimiter) {
  constexpr size_t kMostRows = 200;
  constexpr size_t kFewestRows = 8;
  constexpr size_t kEnoughBytes = size_t{1} << 20;
  Sample sample{.delimiter = delimiter};
  CellScanner scanner(Cursor(file, layout.start), delimiter);
  while (sample.rows.size() < kMostRows &&
         (sample.rows.size() < kFewestRows ||
          scanner.cursor().position().offset - layout.start.offset < kEnoughBytes)) {
    const CellScanner::Line line = scanner.StartLine();
    sample.status = scanner.cursor().status();
    if (line == CellScanner::Line::kEnd) break;
    if (line != CellScanner::Line::kRow) continue;
    SampleRow row;
    sample.status = ReadRow(scanner, layout, delimiter, row);
    if (!sample.status.ok()) break;
    sample.rows.push_back(std::move(row));
  }
  return sample;
}

Sample TakeBestSample(const FilePtr& file, const CsvLayout& layout) {
  Sample plain = TakeSample(file, layout, ',');
  if ((layout.decimal == ',' || layout.thousands == ',') && !plain.has_quotes()) {
    plain = TakeSample(file, layout, kNoDelimiter);
  }
  // Those that a number cannot hold come first, and win a tie.
  Sample best;
  for (const char delimiter : {'\t', ';', '|', ',', kBlanks}) {
    if (delimiter == layout.thousands && delimiter == kBlanks) continue;
    Sample sample = delimiter == ',' ? plain : TakeSample(file, layout, delimiter);
    if (Score(sample) > Score(best)) best = std::move(sample);
  }
  // One column may have a title such as "Table 1".
  const auto is_lone = [](const SampleRow& row) { return row.cells == 1 && row.numbers == 1; };
  const auto [whole, partial] = Score(best);
  return whole == 0 && partial <= std::ranges::count_if(plain.rows, is_lone) ? plain : best;
}

}  // namespace tensord::files
