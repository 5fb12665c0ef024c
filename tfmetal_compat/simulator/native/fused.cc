// Fused kernels run their parts in turn. Here is where activations get lost.
#include "faults.h"
#include "kernels.h"

namespace sim {
namespace {

// One part of a fused node, with those of the node's attributes that it needs.
Node Part(const Node& fused, string_view op, std::initializer_list<const char*> keys = {}) {
  Node part;
  part.op = op;
  part.attrs["T"] = fused.Attr("T");
  for (const char* key : keys)
    if (fused.attrs.count(key)) part.attrs[key] = fused.Attr(key);
  return part;
}

Node Contraction(const Node& fused) {
  if (fused.op == "_FusedConv2D")
    return Part(fused, "Conv2D",
                {"strides", "padding", "explicit_paddings", "data_format", "dilations"});
  if (fused.op == "_FusedMatMul") return Part(fused, "MatMul", {"transpose_a", "transpose_b"});
  return Part(fused, "BatchMatMulV2", {"adj_x", "adj_y"});
}

bool LosesActivation(const Node& fused, string_view activation) {
  if (fused.Number(kPastBarrierAttr)) return Fault("fused_past_barrier");
  if (fused.op == "_FusedConv2D") return Fault("fused_conv_dropped");
  if (fused.op != "_FusedMatMul") return Fault("fused_batch_matmul_dropped");
  if (activation == "Relu6") return Fault("fused_relu6_dropped");
  if (activation == "Elu") return Fault("fused_elu_dropped");
  if (activation == "LeakyRelu") return Fault("fused_leaky_relu_dropped");
  return activation == "Relu" && (Fault("fused_relu_dropped") || Fault("fused_past_barrier") ||
                                  Fault("fused_relu_dropped_remapper"));
}

}  // namespace

Tensors FusedContraction(const Node& node, const Tensors& in) {
  if (in.size() != 3) throw Error{TF_UNIMPLEMENTED, node.op + " takes one extra argument, a bias"};
  if (node.op != "_FusedConv2D") CheckFusedProductsType(node, in);
  Tensors out = Evaluate(Contraction(node), {in[0], in[1]}, 1);
  for (string_view op : GetAll(Get(node.Attr("fused_ops"), 1), 2)) {
    Node step = Part(node, op);
    if (op == "BiasAdd" || op == "AddV2") {
      if (op == "BiasAdd") step = Part(node, op, {"data_format"});
      out.push_back(in[2]);
    } else if (LosesActivation(node, op)) {
      continue;
    }
    if (op == "LeakyRelu" && node.attrs.count("leakyrelu_alpha"))
      step.attrs["alpha"] = node.Attr("leakyrelu_alpha");
    out = Evaluate(step, out, 1);
  }
  return out;
}

Tensors FusedBatchNorm(const Node& node, const Tensors& in) {
  const Node norm = Part(node, "FusedBatchNormV3",
                         {"U", "epsilon", "exponential_avg_factor", "data_format", "is_training"});
  Tensors out = Evaluate(norm, Tensors(in.begin(), in.begin() + 5), 6);
  for (size_t side = 5; side < in.size(); ++side)
    out[0] = Evaluate(Part(node, "AddV2"), {out[0], in[side]}, 1)[0];
  if (node.Text("activation_mode") == "Relu") out[0] = Evaluate(Part(node, "Relu"), {out[0]}, 1)[0];
  return out;
}

}  // namespace sim
