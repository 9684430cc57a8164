// Takes the scatters into tables out of a binding, so that they can run last and by themselves.
#ifndef TENSORD_SERVER_SCHEDULE_SPLIT_WRITES_H_
#define TENSORD_SERVER_SCHEDULE_SPLIT_WRITES_H_

#include <memory>
#include <vector>

#include "kernels/graph/binding.h"

namespace tensord {

struct SplitWrites {
  // Positions among the outputs of the whole binding. Never empty.
  std::vector<int> tables;
  size_t table_bytes = 0;

  // All the other steps. It has the whole binding's inputs and outputs, but that each table comes
  // out as it went in. The operands of the scatters follow, as further outputs.
  std::shared_ptr<const Binding> before;
  // The scatters, which cannot fault: from the tables and those operands to the new tables. The two
  // differ only in their cost, which for the first supposes writable tables.
  std::shared_ptr<const Binding> in_place;
  std::shared_ptr<const Binding> copying;
};

// Each of `outputs` lies in a slot that reuses an input. Takes those that only scatters write, with
// fewer bytes than the table has, and that nothing reads afterwards. Null if there are none. The
// answer is kept with the binding.
std::shared_ptr<const SplitWrites> SplitOffWrites(const Binding& binding,
                                                  const std::vector<int>& outputs);

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_SPLIT_WRITES_H_
