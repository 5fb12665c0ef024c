#include "wire.h"

namespace sim {
namespace {

uint64_t TakeVarint(string_view& in) {
  uint64_t value = 0;
  for (int shift = 0; !in.empty(); shift += 7) {
    const uint8_t byte = in.front();
    in.remove_prefix(1);
    value |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

string Varint(uint64_t value) {
  string out;
  for (; value >= 0x80; value >>= 7) out += char(value | 0x80);
  return out + char(value);
}

}  // namespace

Names Words(string_view text) {
  Names words;
  while (!text.empty()) {
    const string_view word = text.substr(0, text.find_first_of(", "));
    if (!word.empty()) words.emplace(word);
    text.remove_prefix(word.empty() ? 1 : word.size());
  }
  return words;
}

vector<Field> Parse(string_view in) {
  vector<Field> fields;
  while (!in.empty()) {
    const string_view start = in;
    const uint64_t tag = TakeVarint(in);
    uint64_t value = 0;
    size_t size = 0;
    switch (tag & 7) {
      case 0: value = TakeVarint(in); break;
      case 1: size = 8; break;
      case 2: size = TakeVarint(in); break;
      case 5: size = 4; break;
    }
    const string_view payload = in.substr(0, size);
    in.remove_prefix(payload.size());
    fields.push_back({int(tag >> 3), value, payload, start.substr(0, start.size() - in.size())});
  }
  return fields;
}

vector<string_view> GetAll(string_view message, int number) {
  vector<string_view> payloads;
  for (const Field& field : Parse(message))
    if (field.number == number) payloads.push_back(field.payload);
  return payloads;
}

string_view Get(string_view message, int number) {
  for (const Field& field : Parse(message))
    if (field.number == number) return field.payload;
  return {};
}

vector<int64_t> GetInts(string_view message, int number) {
  vector<int64_t> values;
  for (Field field : Parse(message)) {
    if (field.number != number) continue;
    if ((field.raw[0] & 7) == 0) values.push_back(field.value);
    while (!field.payload.empty()) values.push_back(TakeVarint(field.payload));
  }
  return values;
}

string Int(int number, uint64_t value) { return Varint(number << 3) + Varint(value); }

string Bytes(int number, string_view value) {
  return (Varint(number << 3 | 2) + Varint(value.size())).append(value);
}

string IntsAttr(const vector<int64_t>& values) {
  string list;
  for (int64_t value : values) list += Int(3, value);
  return Bytes(1, list);
}

Node::Node(string_view node_def) {
  for (const Field& f : Parse(node_def)) {
    if (f.number == 1) name = f.payload;
    if (f.number == 2) op = f.payload;
    if (f.number == 3) inputs.emplace_back(f.payload);
    if (f.number == 4) device = f.payload;
    if (f.number == 5) attrs[string(Get(f.payload, 1))] = Get(f.payload, 2);
  }
}

string Node::Serialize() const {
  string out = Bytes(1, name) + Bytes(2, op) + Bytes(4, device);
  for (const string& input : inputs) out += Bytes(3, input);
  for (const auto& [key, value] : attrs) out += Bytes(5, Bytes(1, key) + Bytes(2, value));
  return out;
}

string_view Node::Attr(const string& key) const {
  const auto it = attrs.find(key);
  return it == attrs.end() ? string_view() : it->second;
}

int64_t Node::Number(const string& key) const {
  const vector<Field> fields = Parse(Attr(key));
  return fields.empty() ? 0 : fields[0].value;
}

}  // namespace sim
