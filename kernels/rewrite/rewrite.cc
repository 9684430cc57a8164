#include "kernels/rewrite/rewrite.h"

#include "kernels/rewrite/rules.h"

namespace tensord {

absl::Status Rewrite(const Editable& program, const Registry& registry,
                     const PlanOptions& options) {
  PlanOptions checking = options;
  checking.optimize = false;
  if (!options.optimize || !Compile(program.graph, registry, checking).ok()) {
    return absl::OkStatus();
  }
  Editor editor(program, registry, options);
  FoldBatchNorms(editor);
  if (options.host_only) {
    PackConvolutions(editor);
    PackProducts(editor);
  } else {
    for (const auto rule : {JoinSiblingProducts, RoundProducts, TurnConvolutions}) {
      editor.Reorder();
      rule(editor);
    }
  }
  return editor.status();
}

}  // namespace tensord
