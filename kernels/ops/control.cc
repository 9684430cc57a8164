// Operators that run graphs of their own. The runtime carries them out, so they have no lowering.
#include "kernels/ops/ops.h"

namespace tensord {

void AddControlOps(Registry& ops) {
  ops.Add("if",
          "Runs one of two graphs and gives its outputs. A branch has no inputs: it reads the "
          "enclosing graph's values by name.",
          nullptr)
      .Attr("cond", Kind::kBool, "One bool.")
      .Required()
      .Attr("then_branch", Kind::kGraph, "Runs if cond is true.")
      .Required()
      .Attr("else_branch", Kind::kGraph, "Runs if it is false; it has as many outputs.")
      .Required()
      .Runs(Control::kIf)
      .Example(R"({"inputs": [{"name": "x", "values": [1, -2]}, {"name": "c", "values": true}],
          "nodes": [{"op": "if", "inputs": ["c"], "graphs": {
            "then_branch": {"nodes": [{"op": "neg", "inputs": ["x"], "outputs": ["n"]}],
                            "outputs": ["n"]},
            "else_branch": {"outputs": ["x"]}}}]})");

  ops.Add("loop",
          "Runs a graph again and again. Gives the last carried values, then each further output "
          "of the body, stacked along a new first axis.",
          nullptr)
      .Attr("m", Kind::kInt, "The most turns to take.")
      .Attr("cond", Kind::kBool, "Whether to begin. Without it the body's condition is ignored.")
      .Inputs("v_initial", kAnyType, "The first carried values, whose shapes may change.")
      .Optional()
      .Attr("body", Kind::kGraph,
            "Takes the turn (int64), the condition and the carried values. Gives the condition, "
            "the carried values and what to stack. May read the enclosing graph's values by name.")
      .Required()
      .Runs(Control::kLoop)
      .Example(R"({"inputs": [{"name": "x", "values": [1, 2]}, {"name": "m", "values": 3}],
          "nodes": [{"op": "loop", "inputs": ["m", "", "x"], "graphs": {"body": {
            "inputs": [{"name": "i"}, {"name": "go"}, {"name": "v"}],
            "nodes": [{"op": "add", "inputs": ["v", "v"], "outputs": ["twice"]}],
            "outputs": ["go", "twice"]}}}]})");

  ops.Add("scan",
          "Runs a graph once for each position along an axis of the scanned inputs. Gives the "
          "last state, then each further output of the body, stacked.",
          nullptr)
      .Inputs("initial_state_and_scan_inputs", kAnyType, "The first state, then what to scan.")
      .Attr("body", Kind::kGraph,
            "Takes the state and one slice of each scanned input. Gives the state and what to "
            "stack. May read the enclosing graph's values by name.")
      .Required()
      .Attr("num_scan_inputs", Kind::kInt, "How many of the inputs, the last ones, are scanned.")
      .Required()
      .Attr("scan_input_axes", Kind::kInts, "The scanned axis of each; 0 by default.")
      .Attr("scan_input_directions", Kind::kInts, "For each: 0 for forward, 1 for reverse.")
      .Attr("scan_output_axes", Kind::kInts, "The new axis of each stacked output; 0 by default.")
      .Attr("scan_output_directions", Kind::kInts, "For each: 0 to append, 1 to prepend.")
      .Runs(Control::kScan)
      .Example(R"({"inputs": [{"name": "zero", "values": 0}, {"name": "x", "values": [1, 2, 3]}],
          "nodes": [{"op": "scan", "inputs": ["zero", "x"], "attrs": {"num_scan_inputs": 1},
            "graphs": {"body": {
              "inputs": [{"name": "sum"}, {"name": "item"}],
              "nodes": [{"op": "add", "inputs": ["sum", "item"], "outputs": ["next"]}],
              "outputs": ["next", "next"]}}}]})");
}

}  // namespace tensord
