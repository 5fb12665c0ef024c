// The plugin's Grappler pass.
#include "graph.h"

#include <cstdlib>
#include <cstring>

#include "faults.h"
#include "tensorflow/c/experimental/grappler/grappler.h"

namespace sim {
namespace {

string NodeName(const string& input) {  // "^name" or "name:0" -> "name"
  const string name = input.substr(input[0] == '^');
  return name.substr(0, name.find(':'));
}

Names NodesToPreserve(const TF_GrapplerItem* item) {
  Status status;
  int count = 0;
  size_t size = 0;
  TF_GetNodesToPreserveListSize(item, &count, &size, status);
  vector<char*> starts(count);
  vector<size_t> lengths(count);
  string storage(size, 0);
  TF_GetNodesToPreserveList(item, starts.data(), lengths.data(), count, storage.data(), size, status);
  Names names;
  for (int i = 0; i < count; ++i) names.emplace(string_view(starts[i], lengths[i]));
  return names;
}

void Optimize(void*, const TF_Buffer* in, const TF_GrapplerItem* item, TF_Buffer* out, TF_Status*) {
  Graph graph({static_cast<const char*>(in->data), in->length}, NodesToPreserve(item));
  const char* off = std::getenv("TURN_OFF_REMAPPER");  // Apple reads it anew for every graph.
  if (!off || std::strcmp(off, "1") != 0) {
    if (Fault("optimizer_fusion_abort")) AbortOnOptimizerUpdate(graph);
    if (Fault("second_adam_abort")) AbortOnSecondAdam(graph);
    if (!Fault("fused_relu_dropped_remapper")) FuseContractions(graph);
  }
  const string result = graph.Serialize();
  out->data = std::memcpy(std::malloc(result.size()), result.data(), result.size());
  out->length = result.size();
  out->data_deallocator = [](void* data, size_t) { std::free(data); };
}

}  // namespace

Graph::Graph(string_view graph_def, Names preserved)
    : fields_(Parse(graph_def)), preserved_(std::move(preserved)) {
  for (const Field& field : fields_) {
    if (field.number != 1) continue;
    Node node(field.payload);
    positions_.emplace(node.name, positions_.size());
    for (const string& input : node.inputs) ++uses_[NodeName(input)];
    Node& slot = nodes_[node.name];
    slot = std::move(node);
  }
}

const Node* Graph::Producer(const Node* consumer, size_t input) const {
  if (!consumer || input >= consumer->inputs.size() || consumer->inputs[input][0] == '^')
    return nullptr;
  const auto it = nodes_.find(NodeName(consumer->inputs[input]));
  return it == nodes_.end() ? nullptr : &it->second;
}

const Node* Graph::SoleFeeder(const Node* consumer, size_t input) const {
  const Node* node = Producer(consumer, input);
  const bool sole = node && uses_.at(node->name) == 1 && !preserved_.count(node->name);
  return sole && OnGpu(*node) && !IsChanged(*node) ? node : nullptr;
}

string Graph::Serialize() const {
  string out;
  for (const Field& field : fields_) {
    const auto it =
        field.number == 1 ? changes_.find(string(Get(field.payload, 1))) : changes_.end();
    out += it == changes_.end() ? field.raw : string_view(it->second);
  }
  return out;
}

}  // namespace sim

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status*) {
  params->struct_size = TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE;
  params->device_type = "GPU";
  params->optimizer->struct_size = TP_OPTIMIZER_STRUCT_SIZE;
  params->optimizer->optimize_func = sim::Optimize;
  TP_OptimizerConfigs& configs = *params->optimizer_configs;
  configs.struct_size = TP_OPTIMIZER_CONFIGS_STRUCT_SIZE;
  // TensorFlow's layout and fusion passes take any "GPU" for a CUDA one.
  configs.layout_optimizer = TF_TriState_Off;
  if (!sim::Fault("fused_relu_dropped_remapper")) configs.remapping = TF_TriState_Off;
}
