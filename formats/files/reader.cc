#include "formats/files/reader.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "formats/files/npy.h"
#include "formats/files/number.h"
#include "formats/files/text.h"
#include "formats/safetensors.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

constexpr size_t kHeadBytes = 512;

class Safetensors final : public Archive {
 public:
  Safetensors(FilePtr file, std::vector<StoredTensor> tensors)
      : file_(std::move(file)), tensors_(std::move(tensors)) {
    names.clear();
    for (const StoredTensor& tensor : tensors_) names.push_back(tensor.name);
  }

  absl::StatusOr<Elements> Read(size_t index, const ReadOptions&) const override {
    const StoredTensor& tensor = tensors_[index];
    return Elements{
        .dtype = tensor.dtype, .shape = tensor.shape, .next = StreamFrom(file_, tensor.offset)};
  }

 private:
  FilePtr file_;
  std::vector<StoredTensor> tensors_;
};

absl::Status RefuseForeign(std::string_view head) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kKinds = {{
      {"\x1f\x8b", "compressed by gzip; pipe it through zcat, and give - for the file"},
      {"\x28\xb5\x2f\xfd", "compressed by zstd; pipe it through zstdcat, and give - for the file"},
      {"\xfd\x37zXZ", "compressed by xz; pipe it through xzcat, and give - for the file"},
      {"\x89HDF", "an HDF5 file; save the array with numpy.save"},
      {"PAR1\x15", "a Parquet file; save the table with numpy.save, or as CSV"},
      {"MATLAB 5.0", "a MATLAB file; save the array with writematrix"},
      {"\xd0\xcf\x11\xe0", "a spreadsheet or a document; save it as CSV"},
      {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file itself"},
  }};
  for (const auto& [magic, kind] : kKinds) {
    if (head.starts_with(magic)) return Invalid("it is ", kind);
  }
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    return Invalid("it is a pickle, and loading one can run code; save it with numpy.save");
  }
  return absl::OkStatus();
}

bool IsJson(std::string_view head, std::optional<Format> named) {
  head = absl::StripAsciiWhitespace(head);
  if (head.starts_with('[') && (named == Format::kCsv || named == Format::kTsv)) {
    // A header may begin with a unit: [mm].
    const size_t first = head.find_first_not_of("[ \t\r\n");
    return first == std::string_view::npos || !absl::ascii_isalpha(head[first]);
  }
  if (head.starts_with('[') || head.starts_with('{')) return true;
  return named == Format::kJson && (head.find_first_of(",;\t\r\n ") == std::string_view::npos ||
                                    head.find_first_of("[{") != std::string_view::npos);
}

// Text is left in UTF-8.
absl::StatusOr<Format> FindFormat(FilePtr& file, std::optional<Format> named) {
  std::string head(std::min(file->size(), kHeadBytes), '\0');
  TD_RETURN_IF_ERROR(file->Read(0, head.size(), head.data()));
  if (head.empty()) return Invalid("it is empty");
  if (kNpyMagic.starts_with(head.substr(0, kNpyMagic.size()))) return Format::kNpy;
  if (head.size() > 8 && head[8] == '{' && Load<uint32_t>(&head[4]) == 0) {
    return Format::kSafetensors;
  }
  if (head.starts_with("PK\3\4") || head.starts_with("PK\5\6")) return Format::kNpz;
  TD_RETURN_IF_ERROR(RefuseForeign(head));
  TD_ASSIGN_OR_RETURN(const FilePtr text, AsUtf8(file));
  Cursor cursor(text);
  head = cursor.Ahead(kHeadBytes);
  if (absl::StrContains(head, '\0')) {
    if (named == Format::kSafetensors) return *named;
    return Invalid("it is not text, and does not begin as an .npy, .npz or .safetensors file does");
  }
  file = text;
  return IsJson(head, named) ? Format::kJson : named == Format::kTsv ? Format::kTsv : Format::kCsv;
}

absl::StatusOr<ArchivePtr> OpenArchive(const FilePtr& file, Format format) {
  if (format == Format::kNpy) return OpenNpy(file);
  if (format == Format::kNpz) return OpenNpz(file);
  if (format == Format::kJson) return OpenJson(file);
  if (format != Format::kSafetensors) return OpenCsv(file);
  Allowance unlimited;
  absl::StatusOr<std::vector<StoredTensor>> index = ReadSafetensorsIndex(*file, unlimited);
  if (absl::IsUnimplemented(index.status())) return Invalid(index.status().message());
  if (!index.ok()) return index.status();
  return std::make_shared<Safetensors>(file, *std::move(index));
}

absl::StatusOr<ArchivePtr> OpenChecked(const FilePtr& file, Format format) {
  TD_ASSIGN_OR_RETURN(ArchivePtr archive, OpenArchive(file, format));
  std::vector<std::string_view> names(archive->names.begin(), archive->names.end());
  if (names.empty()) return Invalid("it holds no tensor");
  std::ranges::sort(names);
  const auto twice = std::ranges::adjacent_find(names);
  if (twice != names.end()) return Invalid("it holds two tensors named ", Show(*twice));
  return archive;
}

absl::StatusOr<size_t> FindName(const std::vector<std::string>& names, std::string_view name) {
  constexpr size_t kMostListed = 10;
  if (name.empty() && names.size() == 1) return 0;
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kMostListed); ++i) {
    absl::StrAppend(&list, i == 0 ? "" : ", ", Show(names[i]));
  }
  if (names.size() > kMostListed) list += ", ...";
  if (name.empty()) return Invalid("it holds ", names.size(), " tensors; name one of ", list);
  const std::vector<std::string_view> known(names.begin(), names.end());
  return absl::NotFoundError(absl::StrCat(
      "it has no tensor ", Show(name), ", only ",
      names.size() == 1 && names[0].empty() ? "one without a name" : list, Suggest(name, known)));
}

absl::StatusOr<Shape> Reshape(Dims from, Shape to) {
  const std::string asked = FormatDims(to);
  const auto open = std::ranges::find(to, -1);
  if (open != to.end()) *open = 1;
  TD_RETURN_IF_ERROR(Within("--shape", CheckedByteSize(DType::kFloat64, to).status()));
  if (open != to.end() && NumElements(to) > 0) *open = NumElements(from) / NumElements(to);
  if (NumElements(to) == NumElements(from)) return to;
  return Invalid("its shape is ", FormatDims(from), ", whose ", NumElements(from),
                 " elements do not fit --shape ", asked);
}

// To NumPy any byte but 0 is true, and to the server only 1.
ByteStream AsZeroOrOne(ByteStream stream) {
  return [stream = std::move(stream)](char* into, size_t count) mutable {
    TD_RETURN_IF_ERROR(stream(into, count));
    for (size_t i = 0; i < count; ++i) into[i] = static_cast<char>(into[i] != 0);
    return absl::OkStatus();
  };
}

ByteStream Convert(Elements from, DType to) {
  return [from = std::move(from), to, piece = std::string(), done = int64_t{0}](
             char* into, size_t count) mutable {
    const size_t size = SizeOf(from.dtype);
    for (size_t left = count / SizeOf(to); left > 0; left -= piece.size() / size) {
      piece.resize(std::min(left * size, kPieceBytes));
      TD_RETURN_IF_ERROR(from.next(piece.data(), piece.size()));
      for (size_t i = 0; i < piece.size(); i += size, into += SizeOf(to), ++done) {
        const absl::Status status = StoreNumber(LoadNumber(from.dtype, &piece[i]), to, into);
        if (status.ok()) continue;
        std::string text;
        AppendElement(from.dtype, &piece[i], text);
        return Invalid("element", FormatPosition(from.shape, done), ": ", text, " ",
                       status.message());
      }
    }
    return absl::OkStatus();
  };
}

class Reader final : public TensorReader {
 public:
  Reader(std::string label, Elements elements, Shape shape, std::optional<DType> dtype,
         std::vector<std::string> notes)
      : label_(std::move(label)) {
    dtype_ = dtype.value_or(elements.dtype);
    shape_ = std::move(shape);
    dtype_is_guessed_ = elements.dtype_is_guessed;
    notes_ = std::move(notes);
    for (const std::string& note : elements.notes) notes_.push_back(label_ + ": " + note);
    if (elements.dtype == DType::kBool) elements.next = AsZeroOrOne(std::move(elements.next));
    next_ =
        dtype_ == elements.dtype ? std::move(elements.next) : Convert(std::move(elements), dtype_);
  }

  absl::Status Read(char* into, size_t count) override {
    if (status_.ok()) status_ = Within(label_, Fill(into, count));
    return status_;
  }

 private:
  absl::Status Fill(char* into, size_t count) {
    if (count > bytes() - done_) return absl::OutOfRangeError("it was read beyond its end");
    const size_t size = SizeOf(dtype_);
    while (count > 0) {
      const size_t begun = done_ % size;
      size_t step = count - count % size;
      if (begun == 0 && step > 0) {
        TD_RETURN_IF_ERROR(next_(into, step));
      } else {
        if (begun == 0) TD_RETURN_IF_ERROR(next_(split_.data(), size));
        step = std::min(count, size - begun);
        std::memcpy(into, &split_[begun], step);
      }
      into += step;
      count -= step;
      done_ += step;
    }
    return absl::OkStatus();
  }

  std::string label_;
  ByteStream next_;
  size_t done_ = 0;
  std::array<char, 8> split_ = {};  // The element that a call ended within.
  absl::Status status_;
};

}  // namespace

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path) {
  TensorFile result;
  result.label_ = path == "-" ? "standard input" : Printable(path);
  const std::optional<Format> named = FormatOfPath(path);
  const auto open = [&]() -> absl::Status {
    TD_ASSIGN_OR_RETURN(FilePtr file, OpenInput(path));
    TD_ASSIGN_OR_RETURN(result.format_, FindFormat(file, named));
    if (named && named != result.format_) {
      result.label_ += absl::StrCat(" (read as ", FormatName(result.format_), ")");
      result.notes_.push_back(result.label_ + ": its extension does not match its contents");
    }
    TD_ASSIGN_OR_RETURN(result.archive_, OpenChecked(file, result.format_));
    return absl::OkStatus();
  };
  if (const absl::Status status = open(); !status.ok()) return Within(result.label_, status);
  for (const std::string& note : result.archive_->notes) {
    result.notes_.push_back(result.label_ + ": " + note);
  }
  return result;
}

absl::StatusOr<TensorFile> TensorFile::FromLiteral(std::string_view text) {
  TensorFile result;
  result.label_ = Show(text);
  TD_ASSIGN_OR_RETURN(Spool spool, Spool::Create(text.size()));
  TD_RETURN_IF_ERROR(spool.Append(text));
  TD_ASSIGN_OR_RETURN(const FilePtr file, spool.Finish());
  absl::StatusOr<ArchivePtr> archive = OpenChecked(file, Format::kJson);
  if (!archive.ok()) return Within(result.label_, archive.status());
  result.archive_ = *std::move(archive);
  return result;
}

bool TensorFile::IsLiteral(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.starts_with('[') || text.starts_with('{')) return !FormatOfPath(text);
  return ParseNumber(text).has_value();
}

const std::vector<std::string>& TensorFile::names() const { return archive_->names; }

absl::StatusOr<std::unique_ptr<TensorReader>> TensorFile::Read(std::string_view name,
                                                               const ReadOptions& options) const {
  const absl::StatusOr<size_t> index = FindName(names(), name);
  if (!index.ok()) return Within(label_, index.status());
  const std::string& member = names()[*index];
  const std::string label = member.empty() ? label_ : label_ + ": tensor " + Show(member);
  absl::StatusOr<Elements> elements = archive_->Read(*index, options);
  if (!elements.ok()) return Within(label, elements.status());
  absl::StatusOr<Shape> shape =
      options.shape ? Reshape(elements->shape, *options.shape) : elements->shape;
  if (!shape.ok()) return Within(label, shape.status());
  TD_RETURN_IF_ERROR(
      Within(label, CheckedByteSize(options.dtype.value_or(elements->dtype), *shape).status()));
  return std::make_unique<Reader>(label, *std::move(elements), *std::move(shape), options.dtype,
                                  notes_);
}

}  // namespace tensord::files
