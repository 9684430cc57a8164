// A program's file: its request as a text field, and then the ONNX model if it has one.
#ifndef TENSORD_SERVER_DURABLE_PROGRAM_FILES_H_
#define TENSORD_SERVER_DURABLE_PROGRAM_FILES_H_

#include "server/durable/data_dir.h"
#include "server/durable/folder.h"

namespace tensord::durable {

// It borrows `stored`.
Change ProgramChange(Key key, uint64_t version, const StoredProgram& stored);

// Checks and builds each of the folder's programs. One that fails keeps its name and its file, and
// its runs get the reason. Blocks.
void RestorePrograms(Folder& folder, Scheduler& scheduler, Programs& programs,
                     DataDir::ProgramBuilder build);

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_PROGRAM_FILES_H_
