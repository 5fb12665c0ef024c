// The switchable faults. Their names are listed and checked in ../faults.py.
#pragma once

#include "cpu.h"

namespace sim {

bool Fault(const string& name);

// The value that this key first came with, since the faults were last set.
string FirstWith(const string& key, const string& value);

// Faults that strike as an op starts: aborts, hangs, leaks and errors.
void BeforeOp(const Node& node, const Tensors& in);

// Turns an op's right results into what this device gives. Spoilt tensors are replaced by copies.
void AfterOp(const Node& node, const Tensors& in, Tensors& out);

// The faults that users reported for one op (reported.cc).
void RaiseReportedError(const Node& node, const Tensors& in);
Tensor ReportedResult(const Node& node, const Tensors& in, const Tensor& right);

// What the plugin's cache of graphs makes of a launch (caches.cc).
void UseCachedGraph(Node& node, Tensors& in);
void CheckFusedProductsType(const Node& node, const Tensors& in);

// Ways to be wrong (spoil.cc). Each returns a changed copy.
Tensor Scaled(const Tensor& t, float factor);
Tensor WithWrongLast(const Tensor& t);
Tensor WithNoise(const Tensor& t, uint64_t seed);

}  // namespace sim
