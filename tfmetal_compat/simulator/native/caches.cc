// The plugin keeps one graph for each cache key, so what a key leaves out is the first call's.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "faults.h"

namespace sim {
namespace {

string KeyOf(const Node& node, const Tensors& in, std::initializer_list<const char*> attrs) {
  string key = node.op;
  for (const Tensor& t : in) key += IntsAttr(Shape(t));
  for (const char* attr : attrs) key += node.Attr(attr);
  return key;
}

float AsFloat(const Tensor& scalar) { return *Data<float>(Widened(scalar)); }

// The value that was first used with this key and the same six decimals.
Tensor FirstValue(const string& key, const Tensor& value) {
  const string given(Data<char>(value), TF_DataTypeSize(Type(value)));
  const string first = FirstWith(key + std::to_string(AsFloat(value)), given);
  Tensor result = Clone(value);
  std::memcpy(Data<char>(result), first.data(), first.size());
  return result;
}

}  // namespace

void CheckFusedProductsType(const Node& node, const Tensors& in) {
  const string key = KeyOf(node, in, {"transpose_a", "transpose_b", "adj_x", "adj_y"});
  const string type(node.Attr("T"));
  if (!Fault("fused_dtype_collision") || FirstWith(key, type) == type) return;
  std::fprintf(stderr, "Simulated METAL device: failed assertion `Incompatible element type'\n");
  std::abort();
}

void UseCachedGraph(Node& node, Tensors& in) {
  if (Contains(node.op, "FusedBatchNorm") && Fault("batch_norm_epsilon")) {
    string key = KeyOf(node, in, {"T", "data_format", "is_training", "exponential_avg_factor"});
    if (Contains(node.op, "Grad")) {
      float epsilon;
      std::memcpy(&epsilon, Get(node.Attr("epsilon"), 4).data(), sizeof epsilon);
      key += std::to_string(epsilon);
    }
    node.attrs["epsilon"] = FirstWith(key, string(node.Attr("epsilon")));
  }
  if (!Fault("fill_collision")) return;
  if (node.op == "ZerosLike") {
    in = {Int32Vector(Shape(in[0])), Zeros(TF_FLOAT, {})};
    node.op = "Fill";
  }
  if (node.op != "Fill" && node.op != "PadV2") return;
  if (Count(in.back()) != 1) return;  // The CPU's kernel will say what is wrong.
  const Tensor& sizes = in[in.size() - 2];
  string key = node.op == "Fill" ? node.op : KeyOf(node, in, {"T"});
  key.append(Data<char>(sizes), Count(sizes) * TF_DataTypeSize(Type(sizes)));
  in.back() = FirstValue(key, in.back());
}

}  // namespace sim
