// Apple's pass also matches optimizer updates that are spelt out op by op, and aborts on some.
#include <cstdio>
#include <cstdlib>

#include "faults.h"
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

// variable -= m * (rate * sqrt(1 - beta2^t) / (1 - beta1^t)) / (sqrt(v) + epsilon), with the
// operands in the order that they have in Keras 2.
bool IsAdam(const Graph& graph, const Node& update) {
  const auto is_at = [&](std::initializer_list<int> path, const char* op) {
    const Node* node = &update;
    for (int input : path) node = graph.Producer(node, input);
    return IsOneOf(node, {op});
  };
  return update.op == "AssignSubVariableOp" && OnGpu(update) && is_at({1}, "RealDiv") &&
         is_at({1, 1, 0}, "Sqrt") && is_at({1, 0, 1}, "RealDiv") && is_at({1, 0, 1, 1, 1}, "Pow");
}

[[noreturn]] void AbortAt(const string& name) {
  std::fprintf(stderr, "Simulated METAL device: Mutation::Apply error at '%s'\n", name.c_str());
  std::abort();
}

}  // namespace

// The matcher keeps the positions of its nodes from one graph to the next.
void AbortOnSecondAdam(const Graph& graph) {
  string positions, last;
  for (const auto& [name, node] : graph.nodes())
    if (IsAdam(graph, node)) positions += IntAttr(graph.Position(node)), last = name;
  if (!positions.empty() && FirstWith("Adam", positions) != positions) AbortAt(last);
}

void AbortOnOptimizerUpdate(const Graph& graph) {
  for (const auto& [name, node] : graph.nodes()) {
    if (!IsOneOf(&node, {"AssignAddVariableOp", "AssignSubVariableOp"}) || !OnGpu(node)) continue;
    const Node* step = graph.Producer(&node, 1);
    if (!IsFloat(node.Number("dtype"))) continue;
    if (HoldsRoot(graph, step, 4) || IsScaledGradient(graph, step)) AbortAt(name);
  }
}

}  // namespace sim
