// Rewrites [activation(] BiasAdd(MatMul, BatchMatMul or Conv2D) [)] into one fused node.
// The rewrite is right; it is the fused kernel that may forget the activation.
#include "faults.h"
#include "graph.h"
#include "kernels.h"

namespace sim {
namespace {

struct Match {
  const Node *contraction = nullptr, *bias = nullptr, *activation = nullptr;
  vector<const Node*> parts;  // Last one first.
  size_t bias_input = 1;      // Grappler reorders the inputs of AddV2.
  bool past_barrier = false;
};

// Apple's pass takes Relu and Relu6. Two faults make this one take more.
bool IsActivation(const Node& node) {
  if (node.op == "Elu") return Fault("fused_elu_dropped");  // It has no kernel, so it is on the CPU.
  if (node.op == "LeakyRelu")
    return OnGpu(node) && (Fault("fused_leaky_relu_dropped") || Fault("fused_conv_dropped"));
  return OnGpu(node) && (node.op == "Relu" || node.op == "Relu6");
}

// Empty if there is none.
string FusedOp(const Node& contraction) {
  if (contraction.op == "Conv2D" || contraction.op == "MatMul") return "_Fused" + contraction.op;
  const bool batched = contraction.op == "BatchMatMul" || contraction.op == "BatchMatMulV2";
  return batched ? "_FusedBatchMatMulV2" : "";
}

bool CanFuse(const Node& contraction, const Node& bias) {
  const int64_t type = contraction.Number("T");
  if (FusedOp(contraction).empty() || (type != TF_FLOAT && type != TF_HALF)) return false;
  // Apple's pass does not compare the layouts, and then adds the bias along the wrong axis.
  const auto is_first = [](const Node& node) { return node.Text("data_format") == "NCHW"; };
  return bias.op == "AddV2" || is_first(bias) == is_first(contraction);
}

// The pattern that ends in `last`; its contraction is null if there is none.
Match MatchFrom(const Graph& graph, const Node& last, size_t product_input) {
  Match match;
  const bool ignores_barriers = IsActivation(last) && Fault("fused_past_barrier");
  const auto feeder = [&](const Node* consumer, size_t input) {
    match.parts.push_back(consumer);
    const Node* node = graph.SoleFeeder(consumer, input);
    for (; ignores_barriers && node && node->op == "Snapshot"; node = graph.SoleFeeder(node, 0)) {
      match.parts.push_back(node);
      match.past_barrier = true;
    }
    return node;
  };
  if (IsActivation(last)) match.activation = &last;
  match.bias = match.activation ? feeder(&last, 0) : &last;
  if (!match.bias || !OnGpu(*match.bias)) return {};
  if (ignores_barriers && match.bias->op == "AddV2")
    match.past_barrier = true;
  else if (match.bias->op != "BiasAdd" || product_input != 0)
    return {};
  match.bias_input = 1 - product_input;
  match.contraction = feeder(match.bias, product_input);
  if (!match.contraction || !CanFuse(*match.contraction, *match.bias)) return {};
  // This kernel has no place for LeakyRelu's slope.
  if (last.op == "LeakyRelu" && Contains(match.contraction->op, "Batch")) return {};
  match.parts.push_back(match.contraction);
  return match;
}

Node FusedNode(const Match& match) {
  const Node& contraction = *match.contraction;
  Node fused;
  fused.name = match.parts[0]->name;
  fused.op = FusedOp(contraction);
  fused.device = contraction.device;
  const string& bias = match.bias->inputs[match.bias_input];
  fused.inputs = {contraction.inputs[0], contraction.inputs[1], bias};

  Attrs given = contraction.attrs;
  string steps = Bytes(2, match.bias->op);
  if (match.activation) steps += Bytes(2, match.activation->op);
  if (match.activation && match.activation->attrs.count("alpha"))
    given["leakyrelu_alpha"] = match.activation->Attr("alpha");
  given["fused_ops"] = Bytes(1, steps);
  given["num_args"] = IntAttr(1);
  given["TArgs"] = Bytes(1, Int(6, contraction.Number("T")));
  if (match.past_barrier) fused.attrs[kPastBarrierAttr] = BoolAttr(true);

  const string op_def = OpDef(fused.op);  // Its attributes vary between releases.
  for (string_view attr : GetAll(op_def, 4)) {
    const string key(Get(attr, 1));
    fused.attrs[key] = given.count(key) ? given[key] : Get(attr, 3);
  }
  for (const Node* part : match.parts)
    for (const string& input : part->inputs)
      if (input[0] == '^') fused.inputs.push_back(input);
  return fused;
}

}  // namespace

void FuseContractions(Graph& graph) {
  for (bool with_activation : {true, false}) {
    for (const auto& [name, last] : graph.nodes()) {
      if (IsActivation(last) != with_activation || graph.IsChanged(last)) continue;
      Match match = MatchFrom(graph, last, 0);
      if (!match.contraction) match = MatchFrom(graph, last, 1);
      if (!match.contraction) continue;
      for (const Node* part : match.parts) graph.Remove(*part);
      graph.Replace(FusedNode(match));
    }
  }
}

}  // namespace sim
