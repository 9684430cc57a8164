#include "formats/files/text.h"

#include <algorithm>
#include <locale>

#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)

template <typename Unit>
absl::StatusOr<FilePtr> Narrow(const InputFile& file, bool big_endian) {
  const auto& converter =
      std::use_facet<std::codecvt<Unit, char8_t, std::mbstate_t>>(std::locale::classic());
  TD_ASSIGN_OR_RETURN(Spool spool, Spool::Create(file.size()));
  std::basic_string<Unit> wide;
  std::u8string narrow(2 * kPieceBytes, 0);
  int64_t line = 1;
  for (size_t offset = 0; offset < file.size();) {
    wide.resize(std::min(file.size() - offset, kPieceBytes) / sizeof(Unit));
    TD_RETURN_IF_ERROR(file.Read(offset, wide.size() * sizeof(Unit), wide.data()));
    for (Unit& unit : wide) {
      auto* bytes = reinterpret_cast<char*>(&unit);
      if (big_endian) std::reverse(bytes, bytes + sizeof(Unit));
    }
    std::mbstate_t state = {};
    const Unit* from = nullptr;
    char8_t* to = nullptr;
    // It stops before a character that is damaged or that the piece cuts; the next turn tells
    // which.
    converter.out(state, wide.data(), wide.data() + wide.size(), from, narrow.data(),
                  narrow.data() + narrow.size(), to);
    if (from == wide.data()) {
      return Invalid("line ", line, " is not valid UTF-", 8 * sizeof(Unit),
                     ", though the file begins as such: it is damaged or cut short");
    }
    offset += (from - wide.data()) * sizeof(Unit);
    const std::string_view text(reinterpret_cast<const char*>(narrow.data()), to - narrow.data());
    line += std::ranges::count(text, '\n');
    TD_RETURN_IF_ERROR(spool.Append(text));
  }
  return spool.Finish();
}

}  // namespace

absl::StatusOr<FilePtr> AsUtf8(FilePtr file) {
  std::string head(4, '\x01');
  TD_RETURN_IF_ERROR(file->Read(0, std::min(file->size(), head.size()), head.data()));
  if (head == "\xff\xfe\0\0"sv || head == "\0\0\xfe\xff"sv) {
    return Narrow<char32_t>(*file, head[0] == 0);
  }
  // With a byte order mark, or with two characters of ASCII.
  for (const size_t low : {0, 1}) {
    const size_t high = 1 - low;
    if ((head[low] == '\xff' && head[high] == '\xfe') ||
        (head[low] >= '\t' && head[high] == 0 && head[low + 2] >= '\t' && head[high + 2] == 0)) {
      return Narrow<char16_t>(*file, low == 1);
    }
  }
  return file;
}

Cursor::Cursor(FilePtr file) : file_(std::move(file)) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  while (Ahead(kMark.size()) == kMark) next_ += kMark.size();
}

std::string_view Cursor::Ahead(size_t count) {
  if (buffer_.size() - next_ < count && start_ + buffer_.size() < file_->size() && status_.ok()) {
    start_ += std::exchange(next_, 0);
    buffer_.resize(std::min(file_->size() - start_, count + kPieceBytes));
    status_ = file_->Read(start_, buffer_.size(), buffer_.data());
    if (!status_.ok()) buffer_.clear();
  }
  return std::string_view(buffer_).substr(next_, count);
}

void Cursor::PassLineEnd() {
  // Python's csv module writes the longest on Windows, unless it is told not to.
  const std::string_view end = Ahead(3);
  next_ += end == "\r\r\n" ? 3 : end.starts_with("\r\n") ? 2 : std::min<size_t>(end.size(), 1);
  ++line_;
}

void Cursor::SkipLine() {
  for (int c = Get(); c != '\n' && c != kEnd;) c = Get();
}

std::string Cursor::ShowLine() {
  const std::string_view text = Ahead(400);
  return Show(text.substr(0, text.find_first_of("\r\n")));
}

}  // namespace tensord::files
