// Which tensors a JSON file holds: lists, a Tensor message, or several of either.
#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "formats/files/json_lists.h"

namespace tensord::files {
namespace {

constexpr std::array<std::string_view, 6> kTensorFields = {"name",   "dtype", "shape",
                                                           "values", "data",  "version"};

struct Field {
  std::string key;
  int first = 0;  // The character that its value begins with.
  Cursor::Position at;
};
using Fields = std::vector<Field>;

const Field* Find(const Fields& fields, std::string_view key) {
  const auto it = std::ranges::find(fields, key, &Field::key);
  return it == fields.end() ? nullptr : &*it;
}

absl::StatusOr<Fields> ReadFields(JsonLexer& lexer) {
  Fields fields;
  TD_RETURN_IF_ERROR(lexer.Expect('{', "an object"));
  if (lexer.Take('}')) return fields;
  do {
    if (lexer.Peek() == '}') return lexer.Error("JSON allows no comma after the last field");
    if (lexer.Peek() != '"') return lexer.Unexpected("a name in quotes");
    Field& field = fields.emplace_back();
    TD_RETURN_IF_ERROR(lexer.Scalar(field.key));
    TD_RETURN_IF_ERROR(lexer.Expect(':', "a colon"));
    field.first = lexer.Peek();
    field.at = lexer.position();
    TD_RETURN_IF_ERROR(lexer.SkipValue());
  } while (lexer.Take(','));
  TD_RETURN_IF_ERROR(lexer.Expect('}', "a comma or }"));
  return fields;
}

bool IsTensorField(const Field& field) { return std::ranges::count(kTensorFields, field.key) > 0; }

// As against tensors by name, one of which may well be called "values" or "data".
bool IsTensorMessage(const Fields& fields) {
  const Field* dtype = Find(fields, "dtype");
  const Field* values = Find(fields, "values");
  return (dtype != nullptr && dtype->first == '"') ||
         (values != nullptr && values->first != '{' && std::ranges::all_of(fields, IsTensorField));
}

class Json final : public Archive {
 public:
  explicit Json(FilePtr file) : file_(std::move(file)) { names.clear(); }

  absl::Status Index() {
    JsonLexer lexer{Cursor(file_)};
    if (IsListOfObjects(lexer)) {
      TD_RETURN_IF_ERROR(AddMessages(lexer));
      return lexer.ExpectEnd();
    }
    if (lexer.Peek() != '{') {
      is_bare_ = true;
      Add("", lexer.position());
      return absl::OkStatus();
    }
    const Cursor::Position start = lexer.position();
    TD_ASSIGN_OR_RETURN(const Fields fields, ReadFields(lexer));
    TD_RETURN_IF_ERROR(lexer.ExpectEnd());
    if (IsTensorMessage(fields)) return AddMessage(fields, start);
    // A reply, as grpcurl prints it.
    if (const Field* outputs = Find(fields, "outputs");
        outputs != nullptr && IsListOfObjects(At(outputs->at))) {
      for (const Field& field : fields) {
        if (&field == outputs) continue;
        notes.push_back(absl::StrCat("line ", field.at.line, ": skipped ", Show(field.key)));
      }
      lexer = At(outputs->at);
      return AddMessages(lexer);
    }
    for (const Field& field : fields) Add(field.key, field.at);
    return absl::OkStatus();
  }

  absl::StatusOr<Elements> Read(size_t index, const ReadOptions& options) const override {
    JsonLexer lexer = At(starts_[index]);
    if (lexer.Peek() == '{') {
      TD_ASSIGN_OR_RETURN(const Fields fields, ReadFields(lexer));
      return ReadMessage(fields, starts_[index].line, options.dtype);
    }
    TD_ASSIGN_OR_RETURN(Elements elements, ReadJsonLists(lexer, options.dtype));
    if (is_bare_) TD_RETURN_IF_ERROR(lexer.ExpectEnd());
    return elements;
  }

 private:
  static bool IsListOfObjects(JsonLexer lexer) { return lexer.Take('[') && lexer.Peek() == '{'; }

  static absl::Status CheckMessage(const Fields& fields) {
    for (const Field& field : fields) {
      if (!IsTensorField(field)) {
        return Invalid("line ", field.at.line, ": a tensor in a file has no field ",
                       Show(field.key), "; it has ", absl::StrJoin(kTensorFields, ", "));
      }
      if (Find(fields, field.key) != &field) {
        return Invalid("line ", field.at.line, ": ", Show(field.key), " is given twice");
      }
    }
    return absl::OkStatus();
  }

  JsonLexer At(Cursor::Position at) const { return JsonLexer(Cursor(file_, at)); }

  void Add(std::string name, Cursor::Position at) {
    names.push_back(std::move(name));
    starts_.push_back(at);
  }

  absl::Status AddMessage(const Fields& fields, Cursor::Position at) {
    TD_RETURN_IF_ERROR(CheckMessage(fields));
    std::string name;
    if (const Field* field = Find(fields, "name")) TD_RETURN_IF_ERROR(At(field->at).Scalar(name));
    Add(std::move(name), at);
    return absl::OkStatus();
  }

  absl::Status AddMessages(JsonLexer& lexer) {
    lexer.Take('[');
    do {
      const Cursor::Position start = lexer.position();
      TD_ASSIGN_OR_RETURN(const Fields fields, ReadFields(lexer));
      TD_RETURN_IF_ERROR(AddMessage(fields, start));
    } while (lexer.Take(','));
    for (size_t i = 0; i < names.size() && names.size() > 1; ++i) {
      if (names[i].empty()) names[i] = absl::StrCat("arr_", i);
    }
    return lexer.Expect(']', "a comma or ]");
  }

  absl::StatusOr<DType> ReadDType(const Field& field) const {
    JsonLexer lexer = At(field.at);
    std::string name;
    TD_RETURN_IF_ERROR(lexer.Scalar(name));
    if (const std::optional<DType> dtype = ParseDType(name)) return *dtype;
    return lexer.Error("there is no dtype ", Show(name), "; there are ", kAnyType.ToString());
  }

  absl::StatusOr<Shape> ReadShape(const Field& field) const {
    JsonLexer lexer = At(field.at);
    TD_ASSIGN_OR_RETURN(Elements sizes, ReadJsonLists(lexer, DType::kInt64));
    if (sizes.shape.size() != 1 || sizes.shape[0] > kMaxRank) {
      return lexer.Error("shape must be a list of at most ", kMaxRank, " sizes");
    }
    Shape shape(sizes.shape[0]);
    TD_RETURN_IF_ERROR(
        sizes.next(reinterpret_cast<char*>(shape.data()), shape.size() * sizeof(int64_t)));
    const absl::Status status = CheckedByteSize(DType::kFloat64, shape).status();
    if (!status.ok()) return lexer.Error(status.message());
    return shape;
  }

  absl::StatusOr<FilePtr> ReadBase64(const Field& field) const {
    JsonLexer lexer = At(field.at);
    if (field.first != '"') return lexer.Error("data must be base64; lists go in \"values\"");
    TD_ASSIGN_OR_RETURN(Spool spool, Spool::Create(file_->size()));
    std::string bytes;
    TD_RETURN_IF_ERROR(lexer.String([&](std::string_view piece) {
      if (absl::Base64Unescape(piece, &bytes) || absl::WebSafeBase64Unescape(piece, &bytes)) {
        return spool.Append(bytes);
      }
      return lexer.Error("data is not base64");
    }));
    return spool.Finish();
  }

  absl::StatusOr<Elements> ReadValues(const Field& field, std::optional<DType> dtype,
                                      const Shape& shape) const {
    JsonLexer lexer = At(field.at);
    TD_ASSIGN_OR_RETURN(Elements elements, ReadJsonLists(lexer, dtype));
    if (shape.empty()) return elements;
    const int64_t count = NumElements(elements.shape);
    if (count != NumElements(shape) ||
        (count > 0 && elements.shape.size() > 1 && elements.shape != shape)) {
      return Invalid("line ", field.at.line, ": values is nested as ", FormatDims(elements.shape),
                     ", but shape is ", FormatDims(shape));
    }
    elements.shape = shape;
    return elements;
  }

  absl::StatusOr<Elements> ReadMessage(const Fields& fields, int64_t line,
                                       std::optional<DType> wanted) const {
    TD_RETURN_IF_ERROR(CheckMessage(fields));
    std::optional<DType> dtype;
    Shape shape;
    if (const Field* field = Find(fields, "dtype")) {
      TD_ASSIGN_OR_RETURN(dtype, ReadDType(*field));
    }
    if (const Field* field = Find(fields, "shape")) {
      TD_ASSIGN_OR_RETURN(shape, ReadShape(*field));
    }
    const Field* values = Find(fields, "values");
    const Field* data = Find(fields, "data");
    if (values != nullptr && data == nullptr) {
      return ReadValues(*values, dtype ? dtype : wanted, shape);
    }
    if (values != nullptr || !dtype || (data == nullptr && NumElements(shape) != 0)) {
      return Invalid("line ", line, ": a tensor needs either values, or dtype and data");
    }
    Elements elements{.dtype = *dtype, .shape = shape};
    if (data == nullptr) return elements;
    TD_ASSIGN_OR_RETURN(const FilePtr bytes, ReadBase64(*data));
    if (bytes->size() != ByteSize(*dtype, shape)) {
      return Invalid("line ", data->at.line, ": data has ", bytes->size(), " bytes, but ", *dtype,
                     FormatDims(shape), " takes ", ByteSize(*dtype, shape));
    }
    elements.next = StreamFrom(bytes, 0);
    return elements;
  }

  FilePtr file_;
  std::vector<Cursor::Position> starts_;
  bool is_bare_ = false;  // The file is one value, whose end is not known until it is read.
};

}  // namespace

absl::StatusOr<ArchivePtr> OpenJson(FilePtr file) {
  auto json = std::make_shared<Json>(std::move(file));
  TD_RETURN_IF_ERROR(json->Index());
  return json;
}

}  // namespace tensord::files
