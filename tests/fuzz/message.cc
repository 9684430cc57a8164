#include "tests/fuzz/message.h"

#include <algorithm>
#include <bit>
#include <map>

#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"

namespace tensord::fuzz {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// None of our messages has an integer of fixed size.
WireType WireTypeOf(const FieldDescriptor& about) {
  if (about.type() == FieldDescriptor::TYPE_DOUBLE) return kFixed64;
  if (about.type() == FieldDescriptor::TYPE_FLOAT) return kFixed32;
  const bool is_text = about.cpp_type() == FieldDescriptor::CPPTYPE_STRING;
  return is_text || about.message_type() != nullptr ? kDelimited : kVarint;
}

CodedInputStream StreamOf(std::string_view wire) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(wire.data()), std::ssize(wire));
}

bool ReadValue(CodedInputStream& stream, uint32_t type, Field& field) {
  if (type == kFixed32 || type == kFixed64) {
    return stream.ReadRaw(&field.bits, type == kFixed32 ? 4 : 8);
  }
  if (!stream.ReadVarint64(&field.bits)) return false;
  if (type != kDelimited) return type == kVarint;
  return field.bits <= INT32_MAX && stream.ReadString(&field.bytes, static_cast<int>(field.bits));
}

// Drops the fields that the type lacks.
bool Parse(const Descriptor& type, std::string_view wire, int depth, std::vector<Field>& fields) {
  constexpr int kDeepest = 120;  // Beyond what protobuf takes.
  CodedInputStream stream = StreamOf(wire);
  while (const uint32_t tag = stream.ReadTag()) {
    Field field{.about = type.FindFieldByNumber(static_cast<int>(tag >> 3))};
    if (depth > kDeepest || !ReadValue(stream, tag & 7, field)) return false;
    if (field.about == nullptr) continue;
    const WireType wanted = WireTypeOf(*field.about);
    if (const Descriptor* inner = field.about->message_type()) {
      if (!Parse(*inner, std::exchange(field.bytes, {}), depth + 1, field.fields)) return false;
    }
    if ((tag & 7) == wanted) {
      fields.push_back(std::move(field));
      continue;
    }
    for (CodedInputStream packed = StreamOf(field.bytes); !packed.ExpectAtEnd();) {
      if (!ReadValue(packed, wanted, fields.emplace_back(Field{.about = field.about})))
        return false;
    }
  }
  return stream.ExpectAtEnd();
}

void AppendVarint(uint64_t number, std::string& wire) {
  for (; number >= 0x80; number >>= 7) wire += static_cast<char>(number | 0x80);
  wire += static_cast<char>(number);
}

std::string Serialize(const std::vector<Field>& fields) {
  std::string wire;
  std::string value;
  for (size_t i = 0; i < fields.size(); ++i) {
    const Field& field = fields[i];
    WireType type = WireTypeOf(*field.about);
    if (type == kVarint) {
      AppendVarint(field.bits, value);
    } else if (type == kDelimited) {
      value = field.about->message_type() != nullptr ? Serialize(field.fields) : field.bytes;
    } else {
      value.append(reinterpret_cast<const char*>(&field.bits), type == kFixed32 ? 4 : 8);
    }
    if (field.about->is_packed()) {
      if (i + 1 < fields.size() && fields[i + 1].about == field.about) continue;
      type = kDelimited;
    }
    AppendVarint(field.about->number() << 3 | type, wire);
    if (type == kDelimited) AppendVarint(value.size(), wire);
    wire += std::exchange(value, {});
  }
  return wire;
}

struct Site {
  Field* parent;
  size_t index;
  std::string_view op;  // Of the node that it lies in.

  Field& field() const { return parent->fields[index]; }
};

void FindSites(Field& message, std::string_view op, std::vector<Site>& sites) {
  for (const Field& field : message.fields) {
    if (field.about->name() == "op") op = field.bytes;
  }
  for (size_t i = 0; i < message.fields.size(); ++i) {
    sites.push_back({&message, i, op});
    FindSites(message.fields[i], op, sites);
  }
}

// The values that each field has had in the inputs so far: with one operator, and with any.
class Vocabulary {
 public:
  void Learn(const std::vector<Site>& sites, Dice& dice) {
    constexpr size_t kMostKinds = 20000;
    constexpr size_t kMostBytes = 400;
    for (size_t i = 0; i < std::min<size_t>(sites.size(), 3); ++i) {
      const Site& site = dice.Pick(sites);
      const Field& field = site.field();
      if (WireTypeOf(*field.about) != kDelimited) continue;
      const std::string wire = field.fields.empty() ? field.bytes : Serialize(field.fields);
      if (wire.size() > kMostBytes) continue;
      Add(words_[{field.about, ""}], wire, 400, dice);
      if (words_.size() < kMostKinds) Add(words_[Key(field.about, site.op)], wire, 24, dice);
    }
  }

  bool Recall(Field& field, std::string_view op, Dice& dice) const {
    auto found = words_.find(Key(field.about, dice.OneIn(4) ? "" : op));
    if (found == words_.end()) found = words_.find({field.about, ""});
    if (found == words_.end()) return false;
    field = {.about = field.about, .bytes = dice.Pick(found->second)};
    if (const Descriptor* type = field.about->message_type()) {
      Parse(*type, std::exchange(field.bytes, {}), 0, field.fields);
    }
    return true;
  }

 private:
  using Kind = std::pair<const FieldDescriptor*, std::string>;

  static Kind Key(const FieldDescriptor* about, std::string_view op) {
    return {about, std::string(about->name() == "op" ? "" : op)};
  }

  static void Add(std::vector<std::string>& words, const std::string& word, size_t most,
                  Dice& dice) {
    if (std::ranges::find(words, word) != words.end()) return;
    (words.size() < most ? words.emplace_back() : dice.Pick(words)) = word;
  }

  std::map<Kind, std::vector<std::string>> words_;
};

class Mutator {
 public:
  Mutator(const Descriptor& type, Field& root, Vocabulary& vocabulary, Dice& dice)
      : type_(type), root_(root), vocabulary_(vocabulary), dice_(dice) {
    FindSites(root, "", sites_);
    vocabulary.Learn(sites_, dice);
  }

  // Once only, since it may move the fields.
  void Mutate() {
    if (sites_.empty() || dice_.OneIn(16)) return AddField(root_, type_, "", 0);
    const Site& site = dice_.Pick(sites_);
    std::vector<Field>& siblings = site.parent->fields;
    const auto place = siblings.begin() + site.index;
    switch (dice_.Below(12)) {
      case 0: siblings.erase(place); break;
      case 1: {
        const Field copy = site.field();
        siblings.insert(place, dice_.OneIn(8) ? dice_.Below(40) : 1, copy);
        break;
      }
      case 2: {
        Field added{.about = site.field().about};
        Change(added, site.op, 0);
        siblings.insert(place + dice_.Below(2), std::move(added));
        break;
      }
      case 3: site.field() = Like(site.field()); break;
      case 4:
      case 5:
      case 6: Change(site.field(), site.op, 0); break;
      default: {
        const Site& number = *NumberOr(&site);
        Change(number.field(), number.op, 0);
      }
    }
  }

 private:
  // Another value of the same field, which may be one that holds this one.
  Field Like(const Field& field) {
    for (int tries = 0; tries < 50; ++tries) {
      const Field& other = dice_.Pick(sites_).field();
      if (other.about == field.about && &other != &field) return other;
    }
    return field;
  }

  const Site* NumberOr(const Site* site) {
    for (int tries = 0; tries < 20; ++tries) {
      const Site& other = dice_.Pick(sites_);
      if (WireTypeOf(*other.field().about) != kDelimited) return &other;
    }
    return site;
  }

  void AddField(Field& message, const Descriptor& type, std::string_view op, int depth) {
    if (type.field_count() == 0 || depth > 4) return;
    Field added{.about = type.field(static_cast<int>(dice_.Below(type.field_count())))};
    Change(added, op, depth + 1);
    message.fields.push_back(std::move(added));
  }

  void Change(Field& field, std::string_view op, int depth) {
    const FieldDescriptor& about = *field.about;
    switch (WireTypeOf(about)) {
      case kVarint: field.bits = dice_.Integer(static_cast<int64_t>(field.bits)); return;
      case kFixed64:
        field.bits = std::bit_cast<uint64_t>(dice_.Real(std::bit_cast<double>(field.bits)));
        return;
      case kFixed32:
        field.bits = std::bit_cast<uint32_t>(static_cast<float>(dice_.Real(1)));
        return;
      case kDelimited: break;
    }
    if (!dice_.OneIn(3) && vocabulary_.Recall(field, op, dice_)) return;
    if (about.message_type() != nullptr) return AddField(field, *about.message_type(), op, depth);
    switch (dice_.Below(8)) {
      case 0: field.bytes = absl::StrCat(dice_.Integer(0)); break;
      case 1:
        field.bytes.resize(dice_.OneIn(4) ? dice_.Below(3000) : 0, dice_.Pick("a\n\"\x7f"));
        break;
      case 2:
      case 3: dice_.MutateBytes(field.bytes); break;
      default: field.bytes = AnyName();
    }
  }

  // Names refer to each other across fields.
  std::string AnyName() {
    for (int tries = 0; tries < 20 && !sites_.empty(); ++tries) {
      const Field& other = dice_.Pick(sites_).field();
      if (other.about->type() == FieldDescriptor::TYPE_STRING) return other.bytes;
    }
    return "x";
  }

  const Descriptor& type_;
  Field& root_;
  Vocabulary& vocabulary_;
  Dice& dice_;
  std::vector<Site> sites_;
};

}  // namespace

const Descriptor& MessageType(std::string_view full_name) {
  const Descriptor* type =
      google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(full_name);
  if (type == nullptr) Finding(absl::StrCat("there is no message ", full_name));
  return *type;
}

void MutateMessage(const Descriptor& type, std::string& wire, std::string_view other, Dice& dice) {
  static auto* const vocabulary = new Vocabulary;
  if (Field lender; Parse(type, other, 0, lender.fields)) {
    std::vector<Site> sites;
    FindSites(lender, "", sites);
    vocabulary->Learn(sites, dice);
  }
  Field root;
  if (dice.OneIn(24) || !Parse(type, wire, 0, root.fields)) return dice.MutateBytes(wire);
  if (dice.OneIn(3)) {
    MutateTensors(root, dice);
  } else {
    Mutator(type, root, *vocabulary, dice).Mutate();
  }
  if (!dice.OneIn(12)) FitTensors(root);
  wire = Serialize(root.fields);
}

}  // namespace tensord::fuzz
