// The targets npy, with npz, and csv, with tensorctl's JSON.
#include "tests/fuzz/files.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "absl/strings/str_cat.h"
#include "formats/files/io.h"
#include "formats/files/npy.h"

namespace tensord::fuzz {
namespace {

using files::ReadOptions;
using files::TensorFile;

constexpr std::string_view kDigits = "0123456789";

// Links give the one file in memory its several extensions.
class Scratch {
 public:
  Scratch() : folder_(std::filesystem::temp_directory_path() / "tensord-fuzz-XXXXXX") {
    if (descriptor_ < 0 || mkdtemp(folder_.data()) == nullptr) Finding("there is no scratch file");
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(folder_); }

  std::string Fill(std::string_view bytes, std::string_view extension) {
    if (pwrite(descriptor_, bytes.data(), bytes.size(), 0) != std::ssize(bytes) ||
        ftruncate(descriptor_, std::ssize(bytes)) != 0) {
      Finding("the scratch file cannot be written");
    }
    std::string path = absl::StrCat(folder_, "/input.", extension);
    if (links_.insert(path).second) {
      std::filesystem::create_symlink(absl::StrCat("/proc/self/fd/", descriptor_), path);
    }
    return path;
  }

 private:
  const int descriptor_ = memfd_create("input", MFD_CLOEXEC);
  std::string folder_;
  std::set<std::string> links_;
};

std::optional<Contents> Read(const TensorFile& file, std::string_view name,
                             const ReadOptions& options, bool in_pieces) {
  constexpr size_t kMostRead = size_t{256} << 10;  // Of what may be compressed a thousandfold.
  const auto reader = file.Read(name, options);
  CheckRefusal(reader.status());
  if (!reader.ok()) return std::nullopt;
  for (const std::string& note : (*reader)->notes()) CheckRefusal(absl::CancelledError(note));
  Contents contents{(*reader)->dtype(), (*reader)->shape(),
                    std::string(std::min((*reader)->bytes(), kMostRead), '\0')};
  for (size_t at = 0; at < contents.bytes.size();) {
    const size_t count = std::min(in_pieces ? 2 * at + 3 : kMostRead, contents.bytes.size() - at);
    const absl::Status status = (*reader)->Read(&contents.bytes[at], count);
    CheckRefusal(status);
    if (!status.ok()) return std::nullopt;
    at += count;
  }
  return contents;
}

bool ReadAll(std::string_view bytes, std::string_view extension, const ReadOptions& options) {
  const absl::StatusOr<TensorFile> file = TensorFile::Open(AsFile(bytes, extension));
  CheckRefusal(file.status());
  if (!file.ok()) return false;
  bool accepted = false;
  for (const std::string& name : file->names()) {
    accepted |= ReadBothWays(*file, name, options).has_value();
  }
  return accepted;
}

bool RunNpy(std::string_view input) {
  if (!ReadAll(input, "npy", {})) return false;
  const size_t choice = static_cast<uint8_t>(input.back());
  ReadAll(input, "npz", {.dtype = kAllDTypes[choice % kAllDTypes.size()], .shape = Shape{-1}});
  return true;
}

// The product of the numbers in a header: the size of an element, and those of the axes.
size_t BytesPromised(const std::string& header) {
  size_t bytes = 1;
  for (size_t at = header.find_first_of(kDigits); at != std::string::npos;
       at = header.find_first_of(kDigits, header.find_first_not_of(kDigits, at))) {
    bytes = SaturatingMul(bytes, std::strtoull(&header[at], nullptr, 10));
  }
  return bytes;
}

// Mostly changes the header of version 1, and then makes the lengths agree with it.
void MutateNpy(std::string& input, std::string_view other, Dice& dice) {
  constexpr size_t kLengthAt = 8;
  constexpr size_t kHeaderAt = 10;
  constexpr size_t kMostData = 16000;
  if (!input.starts_with(files::kNpyMagic) || input.size() < kHeaderAt || input[6] != 1 ||
      dice.OneIn(3)) {
    return MutateText(input, other, dice);
  }
  std::string header = input.substr(kHeaderAt, files::Load<uint16_t>(&input[kLengthAt]));
  std::string data = input.substr(kHeaderAt + header.size());
  MutateText(header, other, dice);
  if (const size_t bytes = BytesPromised(header); bytes <= kMostData) data.resize(bytes, '\1');
  input = absl::StrCat(input.substr(0, kLengthAt),
                       files::Pack(static_cast<uint16_t>(header.size())), header, data);
}

// The first 8 bytes choose the extension and tensorctl's flags, with '0' for each default.
bool RunCsv(std::string_view input) {
  using Words = std::initializer_list<const char*>;
  constexpr size_t kChoices = 8;
  if (input.size() < kChoices) return false;
  const auto number = [&](size_t at) -> size_t { return input[at] & 15; };
  const auto word = [&](size_t at, Words words) {
    return words.begin()[number(at) % words.size()];
  };
  ReadOptions options{
      .csv = {.delimiter = word(1, {"", ",", ";", "tab", "space", "none", "\"", "e"}),
              .decimal = word(2, {"", ".", ","}),
              .thousands = word(3, {"", ",", ".", "'", "space"}),
              .missing = word(4, {"", "nan", "0", "-1", "1e300", "x"})}};
  if (number(5) != 0) options.csv.skip_rows = number(5) == 15 ? INT64_MAX : number(5) - 1;
  if (number(6) != 0) options.csv.skip_columns = number(6) == 15 ? INT64_MAX : number(6) - 1;
  if (number(7) != 0) options.dtype = kAllDTypes[number(7) % kAllDTypes.size()];
  return ReadAll(input.substr(kChoices), word(0, {"csv", "tsv", "json", "txt"}), options);
}

}  // namespace

std::string AsFile(std::string_view bytes, std::string_view extension) {
  static Scratch scratch;
  return scratch.Fill(bytes, extension);
}

std::optional<Contents> ReadBothWays(const TensorFile& file, std::string_view name,
                                     const ReadOptions& options) {
  std::optional<Contents> whole = Read(file, name, options, /*in_pieces=*/false);
  if (whole && whole != Read(file, name, options, /*in_pieces=*/true)) {
    Finding("a tensor differs when it is read in pieces");
  }
  return whole;
}

void MutateText(std::string& text, std::string_view other, Dice& dice) {
  const size_t at = dice.Below(text.size() + 1);
  const size_t digit = text.find_first_of(kDigits, at);
  if (!other.empty() && dice.OneIn(3)) {
    text.replace(at, dice.Below(16), other.substr(dice.Below(other.size()), 1 + dice.Below(64)));
  } else if (digit != std::string::npos && dice.OneIn(4)) {
    const int64_t number = dice.Integer(std::strtoll(&text[digit], nullptr, 10));
    text.replace(digit, text.find_first_not_of(kDigits, digit) - digit, absl::StrCat(number));
  } else {
    dice.MutateBytes(text);
  }
}

Target NpyTarget() { return {RunNpy, MutateNpy}; }
Target CsvTarget() { return {RunCsv, MutateText}; }

}  // namespace tensord::fuzz
