// Which memory of a binding a client may go on changing while the CPU runs it.
#ifndef TENSORD_SERVER_SHARED_RACING_H_
#define TENSORD_SERVER_SHARED_RACING_H_

#include <vector>

#include "kernels/graph/binding.h"

namespace tensord {

// For each slot: whether changing it during the run can spoil only the numbers that come out, and
// whether the client may see all that it ever holds. True for an input that is only computed with
// and is no output, and for a slot that one step writes, as one whole output, and none reads.
std::vector<bool> SlotsThatMayRace(const Binding& binding);

}  // namespace tensord

#endif  // TENSORD_SERVER_SHARED_RACING_H_
