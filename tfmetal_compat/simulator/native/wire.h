// Just enough of protobuf's wire format: linking TensorFlow's protobuf would tie us to its C++ ABI.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

using std::string;
using std::string_view;
using std::vector;
using Names = std::set<string>;

// Splits at spaces and commas.
Names Words(string_view text);
inline bool Contains(string_view text, string_view part) { return text.find(part) != text.npos; }

struct Field {
  int number;
  uint64_t value;       // Of a varint field.
  string_view payload;  // Of any other field.
  string_view raw;      // The whole field, tag included.
};

vector<Field> Parse(string_view message);
vector<string_view> GetAll(string_view message, int number);
string_view Get(string_view message, int number);
vector<int64_t> GetInts(string_view message, int number);  // Packed or not.
string Int(int number, uint64_t value);
string Bytes(int number, string_view value);

// Attribute name -> serialized AttrValue.
using Attrs = std::map<string, string>;
inline string StringAttr(string_view value) { return Bytes(2, value); }
inline string IntAttr(int64_t value) { return Int(3, value); }
inline string BoolAttr(bool value) { return Int(5, value); }
inline string TypeAttr(int type) { return Int(6, type); }
string IntsAttr(const vector<int64_t>& values);

// The parts of a NodeDef that matter here. A missing attribute reads as zero or empty.
struct Node {
  string name, op, device;
  vector<string> inputs;
  Attrs attrs;

  Node() = default;
  explicit Node(string_view node_def);
  string Serialize() const;

  string_view Attr(const string& key) const;
  string_view Text(const string& key) const { return Get(Attr(key), 2); }
  int64_t Number(const string& key) const;  // An int, a bool or a type.
  vector<int64_t> Numbers(const string& key) const { return GetInts(Get(Attr(key), 1), 3); }
};

}  // namespace sim
