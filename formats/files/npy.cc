#include "formats/files/npy.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "formats/files/transpose.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

// In the order of DType. NumPy has no code for bfloat16, which ml_dtypes saves as two opaque bytes.
constexpr std::array<std::string_view, kAllDTypes.size()> kCodes = {
    "f4", "f8", "f2", "V2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"};

struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

// The header is a Python dict, of which this reads as much as writers of the format use.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<Header> Parse() {
    Header header;
    if (!Take("{")) return Damaged();
    while (!Take("}")) {
      const std::optional<std::string_view> key = String();
      if (!key || !Take(":")) return Damaged();
      if (key == "descr" && !header.descr) {
        if (Take("[")) {
          return Invalid("it is a structured array, with named fields; save one field, or ",
                         "numpy.lib.recfunctions.structured_to_unstructured(x)");
        }
        header.descr = String();
        if (!header.descr) return Damaged();
      } else if (key == "fortran_order" && !header.fortran_order) {
        header.fortran_order = Take("True");
        if (!*header.fortran_order && !Take("False")) return Damaged();
      } else if (key != "shape" || header.shape || !Sizes(header.shape.emplace())) {
        return Damaged();
      }
      if (!Take(",") && !rest_.starts_with('}')) return Damaged();
    }
    if (!absl::StripAsciiWhitespace(rest_).empty()) return Damaged();
    if (header.descr && header.fortran_order && header.shape) return header;
    return Invalid("its header lacks one of descr, fortran_order and shape");
  }

 private:
  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::optional<std::string_view> String() {
    const char quote = Take("'") ? '\'' : Take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  bool Sizes(Shape& shape) {
    if (!Take("(")) return false;
    while (!Take(")")) {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), shape.emplace_back());
      if (error != std::errc()) return false;
      rest_.remove_prefix(end - rest_.begin());
      Take("L");  // Python 2's long.
      if (!Take(",") && !rest_.starts_with(')')) return false;
    }
    return true;
  }

  absl::Status Damaged() const {
    return Invalid("its header is damaged at ", Show(absl::StripAsciiWhitespace(rest_)));
  }

  std::string_view rest_;
};

absl::StatusOr<DType> ReadDescr(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* known = std::ranges::find(kCodes, code);
  if (known != kCodes.end()) return kAllDTypes[known - kCodes.begin()];
  if (code.starts_with('O')) {
    return Invalid("it holds pickled Python objects, which are never loaded, since that can run ",
                   "code; save an array of numbers, as in x.astype(\"float32\")");
  }
  std::string_view kind = "elements";
  if (code.find_first_of("USa") == 0) kind = "strings";
  if (code.find_first_of("Mm") == 0) kind = "dates or times";
  if (code.starts_with('c')) kind = "complex numbers";
  return Invalid("it holds ", kind, " of dtype ", Show(descr), "; save it as one of ",
                 kAnyType.ToString());
}

// Takes from `left` what it reads.
absl::StatusOr<std::string> ReadHeaderText(ByteStream& stream, size_t& left) {
  constexpr size_t kLongest = size_t{1} << 20;
  std::string text;
  const auto take = [&](size_t count) {
    if (count > left) return Invalid("it is cut short within its header");
    left -= count;
    text.resize(count);
    return stream(text.data(), count);
  };
  TD_RETURN_IF_ERROR(take(kNpyMagic.size() + 2));
  if (!text.starts_with(kNpyMagic)) return Invalid("it does not begin as an .npy file does");
  const int major = static_cast<uint8_t>(text[6]);
  const int minor = static_cast<uint8_t>(text[7]);
  if (major < 1 || major > 3 || minor != 0) {
    return Invalid("it is of .npy version ", major, ".", minor, "; 1.0, 2.0 and 3.0 are known");
  }
  TD_RETURN_IF_ERROR(take(major == 1 ? 2 : 4));
  const size_t length = major == 1 ? Load<uint16_t>(text.data()) : Load<uint32_t>(text.data());
  if (length > kLongest) return Invalid("its header is damaged: it claims ", length, " bytes");
  TD_RETURN_IF_ERROR(take(length));
  return text;
}

ByteStream SwapBytes(ByteStream stream, size_t size) {
  return [stream = std::move(stream), size](char* into, size_t count) mutable {
    TD_RETURN_IF_ERROR(stream(into, count));
    for (size_t i = 0; i < count; i += size) std::reverse(into + i, into + i + size);
    return absl::OkStatus();
  };
}

class Npy final : public Archive {
 public:
  explicit Npy(FilePtr file) : file_(std::move(file)) {}

  absl::StatusOr<Elements> Read(size_t, const ReadOptions&) const override {
    return ReadNpy(StreamFrom(file_, 0), file_->size(), file_);
  }

 private:
  FilePtr file_;
};

}  // namespace

absl::StatusOr<Elements> ReadNpy(ByteStream stream, size_t bytes, FilePtr file) {
  size_t left = bytes;
  TD_ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(stream, left));
  TD_ASSIGN_OR_RETURN(const Header header, HeaderParser(text).Parse());
  Elements elements{.shape = *header.shape};
  const Shape& shape = elements.shape;
  TD_ASSIGN_OR_RETURN(elements.dtype, ReadDescr(*header.descr));
  TD_ASSIGN_OR_RETURN(const size_t needed, CheckedByteSize(elements.dtype, shape));
  if (needed != left) {
    return Invalid(elements.dtype, FormatDims(shape), " takes ", needed, " bytes, but ", left,
                   " follow the header, so ",
                   needed > left ? "it is cut short"
                                 : "it is damaged, or several arrays were saved to it; "
                                   "numpy.savez saves several");
  }
  if (elements.dtype == DType::kBFloat16) {
    elements.notes.push_back(absl::StrCat("its dtype, ", Show(*header.descr),
                                          ", is read as bfloat16, which ml_dtypes saves so"));
  }
  const auto long_axes = std::ranges::count_if(shape, [](int64_t size) { return size > 1; });
  if (*header.fortran_order && long_axes > 1 && needed > 0) {
    if (file == nullptr) {
      TD_ASSIGN_OR_RETURN(file, SpoolStream(stream, needed));
    }
    TD_ASSIGN_OR_RETURN(file, ToRowMajor(*file, file->size() - needed, elements.dtype, shape));
    stream = StreamFrom(file, 0);
  }
  if (header.descr->starts_with('>')) stream = SwapBytes(std::move(stream), SizeOf(elements.dtype));
  elements.next = std::move(stream);
  return elements;
}

ArchivePtr OpenNpy(FilePtr file) { return std::make_shared<Npy>(std::move(file)); }

std::string NpyHeader(DType dtype, Dims shape) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPrefix = kNpyMagic.size() + 4;
  std::string text =
      absl::StrCat("{'descr': '", SizeOf(dtype) == 1 ? "|" : "<",
                   kCodes[static_cast<size_t>(dtype)], "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  text.append(kAlignment - 1 - (kPrefix + text.size()) % kAlignment, ' ');
  text += '\n';
  return absl::StrCat(kNpyMagic, Pack(uint8_t{1}, uint8_t{0}, static_cast<uint16_t>(text.size())),
                      text);
}

}  // namespace tensord::files
