// What a client remembers of the names that it stored, to say later what became of them.
#ifndef TENSORD_CLIENT_CPP_NOTES_H_
#define TENSORD_CLIENT_CPP_NOTES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensord::client {

// Tensors and programs have separate names.
enum class Kind : char { kTensor = 't', kProgram = 'p' };
using Name = std::pair<Kind, std::string>;

struct Note {
  bool operator==(const Note&) const = default;

  std::string instance;  // Empty if the server did not say.
  bool expires = false;
};

// Not thread-safe, but processes may share the file. Trouble with the file is ignored: it can
// cost only the wording of an error.
class Notes {
 public:
  // `file` may be empty. In it, only the lines of the same `scope` count.
  Notes(std::string file, std::string_view scope);

  const Note* Find(const Name& name) const;
  void Set(const Name& name, const Note& note);
  void Erase(const Name& name);
  void EraseTensorsUnder(const std::string& prefix);

 private:
  // Drops the file's lines for these names, and adds one for each if there is a note.
  void Save(const std::vector<Name>& names, const std::optional<Note>& note) const;
  std::string Head(const Name& name) const;

  const std::string file_;
  const std::string scope_;
  std::map<Name, Note> notes_;
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_NOTES_H_
