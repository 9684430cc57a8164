#ifndef TENSORD_SERVER_MODELS_PROGRAM_REWRITE_H_
#define TENSORD_SERVER_MODELS_PROGRAM_REWRITE_H_

#include "server/schedule/scheduler.h"
#include "server/store/program.h"

namespace tensord {

// Suits the source to where it will run, and sets `options` and `portable`. Weights are packed for
// the CPU if the server has no GPU, or the program's device is "cpu".
absl::Status RewriteProgram(const Scheduler::Parts& server, Program::Parts& parts);

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_PROGRAM_REWRITE_H_
