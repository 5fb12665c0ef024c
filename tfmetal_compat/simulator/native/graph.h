// A GraphDef as the graph pass sees it.
#pragma once

#include "wire.h"

namespace sim {

class Graph {
 public:
  Graph(string_view graph_def, Names preserved);

  const std::map<string, Node>& nodes() const { return nodes_; }
  int Position(const Node& node) const { return positions_.at(node.name); }
  // The node behind this data input of `consumer`, or null.
  const Node* Producer(const Node* consumer, size_t input) const;
  // The same, if it is on the GPU and nothing else needs its result.
  const Node* SoleFeeder(const Node* consumer, size_t input) const;

  bool IsChanged(const Node& node) const { return changes_.count(node.name); }
  void Replace(const Node& node) { changes_[node.name] = Bytes(1, node.Serialize()); }
  void Remove(const Node& node) { changes_[node.name] = ""; }
  string Serialize() const;

 private:
  vector<Field> fields_;
  Names preserved_;
  std::map<string, Node> nodes_;
  std::map<string, int> uses_, positions_;
  std::map<string, string> changes_;  // Node name -> its new field.
};

inline bool OnGpu(const Node& node) { return Contains(node.device, "GPU:"); }

// Matrix products and convolutions swallow their bias and activation (fusion.cc).
void FuseContractions(Graph& graph);
// The pass's two ways to abort (optimizers.cc).
void AbortOnOptimizerUpdate(const Graph& graph);
void AbortOnSecondAdam(const Graph& graph);

}  // namespace sim
