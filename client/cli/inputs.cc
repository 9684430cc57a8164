#include "client/cli/inputs.h"

#include <unistd.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "client/cli/connect.h"
#include "client/cli/replicas.h"
#include "client/cli/terminal.h"
#include "client/cli/values.h"
#include "formats/decimal.h"

namespace tensord::client::cli {
namespace {

// Numbers sent as `values` take 11 bytes each of the server's --max-values-size.
constexpr int64_t kMostUntyped = 100'000;

bool Exists(const std::string& path) { return path == "-" || access(path.c_str(), F_OK) == 0; }

Status Unreadable(const absl::Status& status) { return FileError(status.message()); }

tensord::Shape ToShape(const Shape& shape) { return {shape.begin(), shape.end()}; }

// Splits "int32[2,3]:rest" into the dtype, "[2,3]" and "rest".
struct Prefix {
  std::optional<DType> dtype;
  std::string shape;
  std::string rest;
};

Prefix SplitPrefix(const std::string& word) {
  const size_t colon = word.find(':');
  const size_t end = word.find_first_of(":[");
  const std::optional<DType> dtype = ParseDType(word.substr(0, end));
  if (colon == std::string::npos || !dtype || Exists(word)) return {.rest = word};
  return {dtype, word.substr(end, colon - end), word.substr(colon + 1)};
}

// "w.npz:bias". A path or a member may have colons of its own.
std::pair<std::string, std::string> SplitMember(const std::string& word) {
  if (Exists(word)) return {word, ""};
  for (size_t at = word.find(':'); at != std::string::npos; at = word.find(':', at + 1)) {
    const std::string path = word.substr(0, at);
    if (Exists(path) || files::FormatOfPath(path)) return {path, word.substr(at + 1)};
  }
  return {word, ""};
}

class FileSource final : public Source {
 public:
  FileSource(files::TensorFile file, std::string member, files::ReadOptions options,
             std::unique_ptr<files::TensorReader> reader)
      : file_(std::move(file)),
        member_(std::move(member)),
        options_(std::move(options)),
        reader_(std::move(reader)) {}

  TensorType type() const override {
    return {static_cast<DType>(reader_->dtype()),
            Shape(reader_->shape().begin(), reader_->shape().end())};
  }

  Status Read(std::span<std::byte> into) override {
    const absl::Status status = reader_->Read(reinterpret_cast<char*>(into.data()), into.size());
    return status.ok() ? Status() : Unreadable(status);
  }

  bool Rewind() override {
    auto again = file_.Read(member_, options_);
    if (!again.ok() || (*again)->dtype() != reader_->dtype() ||
        (*again)->shape() != reader_->shape()) {
      return false;
    }
    reader_ = *std::move(again);
    return true;
  }

 private:
  const files::TensorFile file_;
  const std::string member_;
  const files::ReadOptions options_;
  std::unique_ptr<files::TensorReader> reader_;
};

// The source has one of the dtypes that hold any text exactly.
Result<Literal> AsLiteral(Source& source) {
  const TensorType type = source.type();
  const size_t width = SizeOf(type.dtype);
  std::vector<std::byte> bytes(NumElements(type.shape) * width);
  if (!bytes.empty()) TD_TRY(source.Read(bytes));
  Value::List items;
  for (size_t at = 0; at < bytes.size(); at += width) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[at], width);
    items.push_back(type.dtype == DType::kBool     ? Value(bits != 0)
                    : type.dtype == DType::kInt64  ? Value(static_cast<int64_t>(bits))
                    : type.dtype == DType::kUInt64 ? Value(bits)
                                                   : Value(std::bit_cast<double>(bits)));
  }
  if (type.shape.empty()) return Literal{.values = items[0]};
  return Literal{.values = Value(std::move(items)), .shape = type.shape};
}

// The first whole number, such as a date or a count, that float32 would turn into another.
std::optional<std::string> FirstRounded(const Value& value) {
  if (const auto* items = std::get_if<Value::List>(&value.data)) {
    for (const Value& item : *items) {
      if (std::optional<std::string> found = FirstRounded(item)) return found;
    }
  }
  uint64_t size = 0;
  bool negative = false;
  if (const auto* integer = std::get_if<int64_t>(&value.data)) {
    negative = *integer < 0;
    size = negative ? 0 - static_cast<uint64_t>(*integer) : static_cast<uint64_t>(*integer);
  } else if (const auto* large = std::get_if<uint64_t>(&value.data)) {
    size = *large;
  } else if (const auto* real = std::get_if<double>(&value.data)) {
    // Whoever writes 1e12 expects a float.
    if (std::abs(*real) < 0x1p53 && *real == std::floor(*real) &&
        ShortestDecimal(static_cast<float>(*real)) != *real) {
      negative = *real < 0;
      size = static_cast<uint64_t>(std::abs(*real));
    }
  }
  const int bits = static_cast<int>(std::bit_width(size)) - std::countr_zero(size);
  if (bits <= std::numeric_limits<float>::digits) return std::nullopt;
  return absl::StrCat(negative ? "-" : "", size);
}

// For a word that is no file, and was perhaps not meant for one.
std::string Advice(const std::string& word) {
  if (Exists(word) || files::FormatOfPath(word)) return "";
  if (word.find_first_not_of("0123456789+-.eE,() ") == std::string::npos) {
    return "; a literal is written as '[1,2]'";
  }
  return word.find_first_of("./") == std::string::npos
             ? absl::StrCat("; a resident tensor is written as ", Quote("@" + word))
             : "";
}

}  // namespace

std::string TensorName(std::string_view word) { return std::string(absl::StripPrefix(word, "@")); }

std::pair<std::string, std::string> SplitName(const std::string& word) {
  const size_t equals = word.find('=');
  if (equals == 0 || equals == std::string::npos || word.find_first_of("@[{\"") < equals ||
      Exists(SplitMember(SplitPrefix(word).rest).first)) {
    return {"", word};
  }
  return {word.substr(0, equals), word.substr(equals + 1)};
}

bool NamesTensor(const std::string& word) {
  const std::string path = SplitMember(word).first;
  return word.starts_with('@') || word.starts_with('{') || path == "-" || path.starts_with('/') ||
         SplitPrefix(word).dtype || files::FormatOfPath(path);
}

Result<Inputs> Inputs::Create(const Arguments& arguments, Untyped untyped) {
  Inputs inputs;
  inputs.untyped_ = untyped;
  inputs.quiet_ = arguments.Has("quiet");
  inputs.all_replicas_ = arguments.Has("all-replicas");
  inputs.reader_declares_ = arguments.Has("program");
  files::ReadOptions& options = inputs.options_;
  if (arguments.Has("dtype")) {
    options.dtype = tensord::ParseDType(arguments.Text("dtype"));
    if (!options.dtype) {
      return Usage("--dtype is ", Quote(arguments.Text("dtype")), ", but must be one of ",
                   kAnyType.ToString());
    }
  }
  if (arguments.Has("shape")) {
    const Result<Shape> shape = ParseShape(arguments.Text("shape"));
    if (!shape.ok()) return Within("--shape", shape.status());
    options.shape = ToShape(*shape);
  }
  options.csv = {.delimiter = arguments.Text("delimiter"),
                 .decimal = arguments.Text("decimal"),
                 .thousands = arguments.Text("thousands"),
                 .missing = arguments.Text("missing")};
  for (const auto& [flag, count] : {std::pair("skip-rows", &options.csv.skip_rows),
                                    std::pair("skip-columns", &options.csv.skip_columns)}) {
    if (!arguments.Has(flag)) continue;
    TD_ASSIGN_OR_RETURN(*count, arguments.Integer(flag, 0, 0, INT32_MAX));
  }
  return inputs;
}

Result<Input::Data> Inputs::Open(const std::string& word) {
  if (word == "_") return Input::Data();
  if (word.empty() || word == "@")
    return Usage("an input is ", Quote(word), ", which names nothing");
  if (word.starts_with('@')) return Input::Data(Ref{word.substr(1)});
  const Prefix prefix = SplitPrefix(word);
  files::ReadOptions options = options_;
  if (prefix.dtype) options.dtype = static_cast<tensord::DType>(*prefix.dtype);
  if (!prefix.shape.empty()) {
    TD_ASSIGN_OR_RETURN(const Shape shape, ParseShape(prefix.shape));
    options.shape = ToShape(shape);
  }
  if (prefix.rest.starts_with('@')) {
    return Usage(Quote(word),
                 ": a resident tensor has its own dtype; the operator cast changes it");
  }
  if (files::TensorFile::IsLiteral(prefix.rest)) {
    const absl::StatusOr<files::TensorFile> file = files::TensorFile::FromLiteral(prefix.rest);
    if (!file.ok()) return Usage(file.status().message());
    Result<Input::Data> data = Read(*file, "the literal", "", options);
    if (!data.ok()) return Usage(data.status().message);
    return data;
  }
  const auto [path, member] = SplitMember(prefix.rest);
  TD_ASSIGN_OR_RETURN(const files::TensorFile file, OpenFile(path));
  return Read(file, prefix.rest, member, options);
}

Result<std::vector<Input>> Inputs::OpenAll(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const files::TensorFile file, OpenFile(path));
  std::vector<Input> inputs;
  for (const std::string& name : file.names()) {
    TD_ASSIGN_OR_RETURN(Input::Data data, Read(file, path, name, options_));
    inputs.emplace_back(name, std::move(data));
  }
  return inputs;
}

Result<Graph> ReadGraph(const std::string& word) {
  const bool is_inline = (word.starts_with('{') || word.starts_with('[')) && !Exists(word);
  std::string text = word;
  if (!is_inline) {
    TD_ASSIGN_OR_RETURN(text, ReadFile(word, size_t{256} << 20));
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (absl::StripLeadingAsciiWhitespace(text).starts_with('[')) text = "{\"nodes\":" + text + "}";
  Result<Graph> graph = GraphFromJson(text);
  if (graph.ok()) return graph;
  if (is_inline) return Usage("the graph: ", graph.status().message);
  return FileError(word, " is not a graph in JSON: ", graph.status().message);
}

Result<files::TensorFile> Inputs::OpenFile(const std::string& path) {
  if (const auto found = files_.find(path); found != files_.end()) return found->second;
  if (all_replicas_) TD_TRY(CheckRereadable(path));
  const absl::StatusOr<files::TensorFile> file = files::TensorFile::Open(path);
  if (!file.ok()) return FileError(file.status().message(), Advice(path));
  return files_.emplace(path, *file).first->second;
}

Result<Input::Data> Inputs::Read(const files::TensorFile& file, const std::string& label,
                                 const std::string& member, files::ReadOptions options) const {
  auto reader = file.Read(member, options);
  if (!reader.ok()) return Unreadable(reader.status());
  const bool undecided = untyped_ == Untyped::kByTheirReader && (*reader)->dtype_is_guessed();
  const bool as_literal = undecided && NumElements((*reader)->shape()) <= kMostUntyped;
  if (as_literal && (*reader)->dtype() == tensord::DType::kFloat32) {
    options.dtype = tensord::DType::kFloat64;
    reader = file.Read(member, options);
    if (!reader.ok()) return Unreadable(reader.status());
  }
  if (!quiet_) {
    for (const std::string& note : (*reader)->notes()) PrintNote(note);
    if (undecided && !as_literal) {
      PrintNote(absl::StrCat(label, " names no dtype, and is sent as ", (*reader)->dtype(),
                             "; DTYPE:FILE chooses another"));
    }
  }
  std::shared_ptr<Source> source =
      std::make_shared<FileSource>(file, member, std::move(options), *std::move(reader));
  if (!as_literal) return Input::Data(std::move(source));
  TD_ASSIGN_OR_RETURN(Literal literal, AsLiteral(*source));
  if (!quiet_ && !reader_declares_) {
    if (const std::optional<std::string> number = FirstRounded(literal.values)) {
      PrintNote(absl::StrCat(label, " has ", *number, ", which is rounded if it is taken as ",
                             "float32; --dtype int64 or float64 keeps it"));
    }
  }
  return Input::Data(std::move(literal));
}

}  // namespace tensord::client::cli
