// Apple's pass also matches optimizer updates that are spelt out op by op, and has aborted on
// them. The real trigger is known only roughly, so the simulated fault strikes at every match.
#include <cstdio>
#include <cstdlib>

#include "cpu.h"
#include "graph.h"

namespace sim {
namespace {

bool IsOneOf(const Node* node, std::initializer_list<const char*> ops) {
  for (const char* op : ops)
    if (node && node->op == op) return true;
  return false;
}

// Adam, RMSprop and Adagrad divide by a root.
bool HoldsRoot(const Graph& graph, const Node* node, int depth) {
  if (IsOneOf(node, {"Sqrt", "Rsqrt"})) return true;
  if (depth == 0 || !IsOneOf(node, {"AddV2", "Mul", "Neg", "RealDiv"})) return false;
  return HoldsRoot(graph, graph.Producer(node, 0), depth - 1) ||
         HoldsRoot(graph, graph.Producer(node, 1), depth - 1);
}

// SGD scales the gradient. A moving average, which is no optimizer, scales a difference.
// With Nesterov's momentum, the step is a difference of two such products.
bool IsScaledGradient(const Graph& graph, const Node* node) {
  if (IsOneOf(node, {"Sub"}))
    return IsScaledGradient(graph, graph.Producer(node, 0)) &&
           IsScaledGradient(graph, graph.Producer(node, 1));
  return IsOneOf(node, {"Mul"}) && !IsOneOf(graph.Producer(node, 0), {"Sub"}) &&
         !IsOneOf(graph.Producer(node, 1), {"Sub"});
}

}  // namespace

void AbortOnOptimizerUpdate(const Graph& graph) {
  for (const auto& [name, node] : graph.nodes()) {
    if (!IsOneOf(&node, {"AssignAddVariableOp", "AssignSubVariableOp"}) || !OnGpu(node)) continue;
    const Node* step = graph.Producer(&node, 1);
    if (!IsFloat(node.Number("dtype"))) continue;
    if (!HoldsRoot(graph, step, 4) && !IsScaledGradient(graph, step)) continue;
    std::fprintf(stderr, "Simulated METAL device: Mutation::Apply error at '%s'\n", name.c_str());
    std::abort();
  }
}

}  // namespace sim
