#include "formats/files/json_lists.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "formats/files/number.h"

namespace tensord::files {
namespace {

// The numbers of nested lists, in order. The first list of each level sets the length of the rest.
class ListWalk {
 public:
  explicit ListWalk(JsonLexer lexer) : lexer_(std::move(lexer)) {}

  // False after the last.
  absl::StatusOr<bool> Next(Number& number) {
    while (true) {
      if (std::exchange(after_item_, false)) {
        if (index_.empty()) return false;
        ++index_.back();
        if (!lexer_.Take(',')) {
          TD_RETURN_IF_ERROR(lexer_.Expect(']', "a comma or ]"));
          TD_RETURN_IF_ERROR(Close());
          continue;
        }
        if (lexer_.Peek() == ']') return lexer_.Error("JSON allows no comma after the last item");
      }
      if (!lexer_.Take('[')) {
        TD_RETURN_IF_ERROR(Leaf(number));
        return true;
      }
      TD_RETURN_IF_ERROR(Open());
      if (lexer_.Take(']')) {
        rank_is_known_ = true;
        TD_RETURN_IF_ERROR(Close());
      }
    }
  }

  // Of the last number.
  std::string Where() const {
    return absl::StrCat("line ", lexer_.line(), index_.empty() ? "" : ", " + Item(), ": ",
                        Show(text_));
  }
  const Shape& shape() const { return shape_; }
  const JsonLexer& lexer() const { return lexer_; }

 private:
  std::string Item() const { return "item " + FormatDims(index_); }

  absl::Status Open() {
    if (index_.size() == shape_.size()) {
      if (rank_is_known_) {
        return lexer_.Error(
            Item(), " is a list, but the first at its level is not: ", "the lists are ragged");
      }
      if (shape_.size() == kMaxRank) return lexer_.Error("lists nest over ", kMaxRank, " deep");
      shape_.push_back(-1);
    }
    index_.push_back(0);
    lines_.push_back(lexer_.line());
    return absl::OkStatus();
  }

  absl::Status Close() {
    const int64_t length = index_.back();
    index_.pop_back();
    int64_t& size = shape_[index_.size()];
    if (size >= 0 && size != length) {
      return Invalid("line ", lines_.back(), ": ", Item(), " has length ", length,
                     ", but the first list at its level has length ", size,
                     ": the lists are ragged");
    }
    size = length;
    lines_.pop_back();
    after_item_ = true;
    return absl::OkStatus();
  }

  absl::Status Leaf(Number& number) {
    if (lexer_.Peek() == '{') return lexer_.Error(Item(), " is an object, not a number or a list");
    TD_RETURN_IF_ERROR(lexer_.Scalar(text_));
    const std::optional<Number> parsed = ParseNumber(text_);
    if (!parsed) {
      return Invalid(Where(), " is not a number",
                     text_ == "null" || text_ == "None" ? "; NaN can stand for a missing one" : "");
    }
    const std::string_view digits = absl::StripPrefix(text_, "-");
    if (digits.size() > 1 && digits[0] == '0' && absl::ascii_isdigit(digits[1])) {
      return Invalid(Where(), " begins with a zero, which JSON forbids; a comma always ends a ",
                     "number, and marks neither decimals nor thousands");
    }
    if (index_.size() != shape_.size()) {
      return Invalid(Where(),
                     " is not a list, but the first at its level is: the lists are ragged");
    }
    number = *parsed;
    rank_is_known_ = after_item_ = true;
    return absl::OkStatus();
  }

  JsonLexer lexer_;
  std::string text_;
  Shape shape_;  // -1 until the first list of that level closes.
  Shape index_;  // In each open list.
  Shape lines_;  // Where each began.
  bool rank_is_known_ = false;
  bool after_item_ = false;
};

}  // namespace

absl::StatusOr<Elements> ReadJsonLists(JsonLexer& lexer, std::optional<DType> dtype) {
  ListWalk first(lexer);
  Census census(dtype);
  for (Number number;;) {
    TD_ASSIGN_OR_RETURN(const bool found, first.Next(number));
    if (!found) break;
    TD_RETURN_IF_ERROR(census.Add(number, [&] { return first.Where(); }));
  }
  Elements elements{.shape = first.shape(), .dtype_is_guessed = !dtype};
  TD_ASSIGN_OR_RETURN(elements.dtype, census.Finish(elements.notes));
  elements.next = [walk = ListWalk(std::exchange(lexer, first.lexer())), type = elements.dtype](
                      char* into, size_t count) mutable -> absl::Status {
    Number number;
    for (size_t i = 0; i < count; i += SizeOf(type)) {
      TD_ASSIGN_OR_RETURN(const bool found, walk.Next(number));
      if (!found || !StoreNumber(number, type, into + i).ok()) return ChangedWhileRead();
    }
    return absl::OkStatus();
  };
  return elements;
}

}  // namespace tensord::files
