#include "client/cpp/notes.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <span>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace tensord::client {
namespace {

constexpr size_t kMostNotes = size_t{1} << 16;
constexpr size_t kMostLines = 1000;
constexpr off_t kLargestFile = off_t{4} << 20;

// FNV-1a, since Abseil's hash differs between processes. It is short, as a token goes into it.
std::string Digest(std::string_view text) {
  uint32_t hash = 2166136261U;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 16777619U;
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad8));
}

// A line has, between tabs: the scope, the kind, the name, the instance and whether it expires.
class LockedFile {
 public:
  LockedFile(const std::string& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0600)) {
    // A process that was stopped while it held the lock must not hold up the others.
    for (int tries = 0; descriptor_ >= 0 && !locked_ && tries < 100; ++tries) {
      locked_ = flock(descriptor_, LOCK_EX | LOCK_NB) == 0;
      if (!locked_) usleep(2000);
    }
  }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  std::vector<std::string> Read() const {
    struct stat facts = {};
    if (!locked_ || fstat(descriptor_, &facts) != 0 || facts.st_size > kLargestFile) return {};
    std::string text(facts.st_size, '\0');
    text.resize(std::max<ssize_t>(pread(descriptor_, text.data(), text.size(), 0), 0));
    return absl::StrSplit(text, '\n', absl::SkipEmpty());
  }

  bool Write(std::span<const std::string> lines) const {
    std::string text;
    for (const std::string& line : lines) absl::StrAppend(&text, line, "\n");
    const auto size = static_cast<ssize_t>(text.size());
    return locked_ && pwrite(descriptor_, text.data(), text.size(), 0) == size &&
           ftruncate(descriptor_, size) == 0;
  }

 private:
  const int descriptor_;
  bool locked_ = false;
};

}  // namespace

Notes::Notes(std::string file, std::string_view scope)
    : file_(std::move(file)), scope_(Digest(scope)) {
  if (file_.empty()) return;
  for (const std::string& line : LockedFile(file_, O_RDONLY).Read()) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, '\t');
    std::string name;
    std::string instance;
    if (fields.size() == 5 && fields[0] == scope_ && (fields[1] == "t" || fields[1] == "p") &&
        absl::CUnescape(fields[2], &name) && absl::CUnescape(fields[3], &instance)) {
      notes_[{static_cast<Kind>(fields[1][0]), name}] = {instance, fields[4] == "1"};
    }
  }
}

const Note* Notes::Find(const Name& name) const {
  const auto found = notes_.find(name);
  return found == notes_.end() ? nullptr : &found->second;
}

void Notes::Set(const Name& name, const Note& note) {
  const Note* const known = Find(name);
  if (known != nullptr && *known == note) return;
  if (known == nullptr && notes_.size() >= kMostNotes) notes_.erase(notes_.begin());
  notes_[name] = note;
  Save({name}, note);
}

void Notes::Erase(const Name& name) {
  if (notes_.erase(name) != 0) Save({name}, std::nullopt);
}

void Notes::EraseTensorsUnder(const std::string& prefix) {
  std::vector<Name> names;
  auto next = notes_.lower_bound({Kind::kTensor, prefix});
  while (next != notes_.end() && next->first.first == Kind::kTensor &&
         next->first.second.starts_with(prefix)) {
    names.push_back(next->first);
    next = notes_.erase(next);
  }
  if (!names.empty()) Save(names, std::nullopt);
}

std::string Notes::Head(const Name& name) const {
  return absl::StrCat(scope_, "\t", std::string(1, static_cast<char>(name.first)), "\t",
                      absl::CEscape(name.second));
}

void Notes::Save(const std::vector<Name>& names, const std::optional<Note>& note) const {
  if (file_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(file_).parent_path(), ignored);
  std::set<std::string> heads;
  for (const Name& name : names) heads.insert(Head(name));
  const LockedFile file(file_, O_RDWR | O_CREAT);
  std::vector<std::string> lines = file.Read();
  std::erase_if(lines, [&](const std::string& line) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, '\t');
    return fields.size() != 5 ||
           heads.contains(absl::StrCat(fields[0], "\t", fields[1], "\t", fields[2]));
  });
  if (note) {
    for (const std::string& head : heads) {
      lines.push_back(
          absl::StrCat(head, "\t", absl::CEscape(note->instance), note->expires ? "\t1" : "\t0"));
    }
  }
  file.Write(std::span(lines).last(std::min(lines.size(), kMostLines)));
}

}  // namespace tensord::client
