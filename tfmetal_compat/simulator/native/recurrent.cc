// The CudnnRNN ops, which have no CPU kernel: one layer, one direction, in float32.
// The LSTM's gates are input, forget, cell and output; the GRU's are update, reset and output.
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "faults.h"
#include "kernels.h"

namespace sim {
namespace {

float Logistic(float x) { return 1 / (1 + std::exp(-x)); }

Tensor Matrix(int64_t rows, int64_t columns, const float* values = nullptr) {
  Tensor matrix = Zeros(TF_FLOAT, {rows, columns});
  if (values) std::copy_n(values, rows * columns, Data<float>(matrix));
  return matrix;
}

Tensor Product(const Tensor& a, bool flip_a, const Tensor& b, bool flip_b) {
  const Attrs flips = {{"transpose_a", BoolAttr(flip_a)}, {"transpose_b", BoolAttr(flip_b)}};
  return Cpu("MatMul", {a, b}, flips);
}

Tensor Plus(const Tensor& a, const Tensor& b) { return Cpu("AddV2", {a, b}); }
Tensor Reshaped(const Tensor& t, const Dims& dims) { return Cpu("Reshape", {t, Int32Vector(dims)}); }
Tensor Flat(const Tensor& t) { return Reshaped(t, {-1}); }
Tensor ColumnSums(const Tensor& t) { return Cpu("Sum", {t, Int32Scalar(0)}); }

// A forward pass, with all that the backward one needs. Sequences are [time * batch, width].
class Run {
 public:
  Run(const Node& node, const Tensors& in) : lstm_(node.Text("rnn_mode") == "lstm"), in_(in) {
    const bool has_lengths = node.op.back() == '3';
    time_major_ = !has_lengths || node.Number("time_major");
    if (Rank(in[0]) != 3 || Rank(in[1]) != 3)
      throw Error{TF_INVALID_ARGUMENT, "RNN input and input_h must be 3-D."};
    steps_ = Shape(in[0])[!time_major_], batch_ = Shape(in[0])[time_major_];
    units_ = Shape(in[1])[2], width_ = (lstm_ ? 4 : 3) * units_;
    const int64_t features = Shape(in[0])[2];
    if ((!lstm_ && node.Text("rnn_mode") != "gru") || Count(in[1]) != batch_ * units_ ||
        (lstm_ && Count(in[2]) != Count(in[1])) || (has_lengths && Count(in[4]) != batch_) ||
        Count(in[3]) != width_ * (features + units_ + 2))
      throw Error{TF_UNIMPLEMENTED, node.op + " takes one LSTM or GRU layer, in one direction"};
    lengths_.assign(batch_, steps_);
    if (has_lengths && !Fault("rnn_mask_ignored"))
      lengths_.assign(Data<int32_t>(in[4]), Data<int32_t>(in[4]) + batch_);

    const float* params = Data<float>(in[3]);
    const float* biases = params + width_ * (features + units_);
    const bool one_bias = Fault("rnn_bias_dropped");
    kernel_ = Matrix(width_, features, params);
    recurrent_ = Matrix(width_, units_, params + width_ * features);
    x_ = FromSequence(in[0]);
    from_input_ = Plus(Product(x_, false, kernel_, true), Matrix(1, width_, biases + one_bias * width_));
    Forward(Matrix(1, width_, one_bias ? nullptr : biases + width_));
  }

  Tensors Results(int count) const {
    const Tensor y = Matrix(steps_ * batch_, units_, Data<float>(h_) + batch_ * units_);
    for (int64_t row = 0; row < steps_ * batch_; ++row)
      if (IsPadding(row)) std::fill_n(Data<float>(y) + row * units_, units_, 0.0f);
    const auto last = [&](const Tensor& states) {
      return Reshaped(StateAt(states, steps_), Shape(in_[1]));
    };
    Tensors out = {ToSequence(y), last(h_), lstm_ ? last(c_) : Zeros(TF_FLOAT, {}),
                   Zeros(TF_FLOAT, {steps_, batch_, 5 * units_}), Zeros(TF_INT8, {})};
    out.resize(count);
    return out;
  }

  // `upstream` has the gradients of the output, the last h and the last c.
  Tensors Gradients(const Tensor* upstream) const {
    const Tensor d_y = FromSequence(upstream[0]);
    Tensor d_h = Matrix(batch_, units_, Data<float>(upstream[1]));
    Tensor d_c = Matrix(batch_, units_, lstm_ ? Data<float>(upstream[2]) : nullptr);
    const Tensor d_input = Matrix(steps_ * batch_, width_), d_state = Clone(d_input);
    for (int64_t t = steps_; t--;) {
      for (int64_t b = 0, row = t * batch_; b < batch_; ++b, ++row) {
        for (int64_t u = 0; u < units_ && !IsPadding(row); ++u) {
          float& dh = Data<float>(d_h)[b * units_ + u];
          dh += Data<float>(d_y)[row * units_ + u];
          Backward(row, u, dh, Data<float>(d_c)[b * units_ + u], d_input, d_state);
        }
      }
      const Tensor step = Matrix(batch_, width_, Data<float>(d_state) + t * batch_ * width_);
      d_h = Plus(d_h, Product(step, false, recurrent_, false));
    }
    if (lstm_ && Fault("lstm_state_gradients_swapped")) std::swap(d_h, d_c);
    const Tensor earlier = Matrix(steps_ * batch_, units_, Data<float>(h_));
    const Tensor d_params = Cpu(
        "ConcatV2",
        {Flat(Product(d_input, true, x_, false)), Flat(Product(d_state, true, earlier, false)),
         ColumnSums(d_input), ColumnSums(Fault("rnn_bias_dropped") ? d_input : d_state),
         Int32Scalar(0)},
        {{"N", IntAttr(4)}, {"T", TypeAttr(TF_FLOAT)}, {"Tidx", TypeAttr(TF_INT32)}});
    return {ToSequence(Product(d_input, false, kernel_, false)), Reshaped(d_h, Shape(in_[1])),
            lstm_ ? Reshaped(d_c, Shape(in_[2])) : Zeros(TF_FLOAT, {}), d_params};
  }

 private:
  struct Gates {
    float first, second, candidate, last;  // `last` is the output gate, or what the GRU resets.
  };

  bool IsPadding(int64_t row) const { return row / batch_ >= lengths_[row % batch_]; }

  Tensor StateAt(const Tensor& states, int64_t t) const {
    return Matrix(batch_, units_, Data<float>(states) + t * batch_ * units_);
  }

  Tensor FromSequence(const Tensor& t) const {
    const Tensor by_time = time_major_ ? t : Cpu("Transpose", {t, Int32Vector({1, 0, 2})});
    return Reshaped(by_time, {steps_ * batch_, Shape(t)[2]});
  }

  Tensor ToSequence(const Tensor& t) const {
    const Tensor by_time = Reshaped(t, {steps_, batch_, Shape(t)[1]});
    return time_major_ ? by_time : Cpu("Transpose", {by_time, Int32Vector({1, 0, 2})});
  }

  Gates GatesAt(int64_t row, int64_t u) const {
    const float* x = Data<float>(from_input_) + row * width_ + u;
    const float* h = Data<float>(from_state_) + row * width_ + u;
    const auto sum = [&](int gate) { return x[gate * units_] + h[gate * units_]; };
    const float first = Logistic(sum(0)), second = Logistic(sum(1));
    if (lstm_) return {first, second, std::tanh(sum(2)), Logistic(sum(3))};
    return {first, second, std::tanh(x[2 * units_] + second * h[2 * units_]), h[2 * units_]};
  }

  void Forward(const Tensor& bias) {
    const int64_t size = batch_ * units_;
    h_ = Matrix((steps_ + 1) * batch_, units_), c_ = Clone(h_);
    from_state_ = Matrix(steps_ * batch_, width_);
    float *h = Data<float>(h_), *c = Data<float>(c_);
    std::copy_n(Data<float>(in_[1]), size, h);
    if (lstm_) std::copy_n(Data<float>(in_[2]), size, c);
    for (int64_t t = 0; t < steps_; ++t) {
      const Tensor step = Plus(Product(StateAt(h_, t), false, recurrent_, true), bias);
      std::copy_n(Data<float>(step), Count(step), Data<float>(from_state_) + t * Count(step));
      for (int64_t i = t * size; i < (t + 1) * size; ++i) {
        h[i + size] = h[i], c[i + size] = c[i];
        if (IsPadding(i / units_)) continue;
        const Gates g = GatesAt(i / units_, i % units_);
        if (lstm_) c[i + size] = g.second * c[i] + g.first * g.candidate;
        h[i + size] = lstm_ ? g.last * std::tanh(c[i + size])
                            : g.first * h[i] + (1 - g.first) * g.candidate;
      }
    }
  }

  // Leaves in `dh` and `dc` what reaches the step before, other than through the weights.
  void Backward(int64_t row, int64_t u, float& dh, float& dc, const Tensor& d_input,
                const Tensor& d_state) const {
    const Gates g = GatesAt(row, u);
    const int64_t i = row * units_ + u;
    const float slope = 1 - g.candidate * g.candidate;
    float d[4];
    if (lstm_) {
      const float squashed = std::tanh(Data<float>(c_)[i + batch_ * units_]);
      dc += dh * g.last * (1 - squashed * squashed);
      d[0] = dc * g.candidate * g.first * (1 - g.first);
      d[1] = dc * Data<float>(c_)[i] * g.second * (1 - g.second);
      d[2] = dc * g.first * slope;
      d[3] = dh * squashed * g.last * (1 - g.last);
      dh = 0, dc *= g.second;
    } else {
      d[0] = dh * (Data<float>(h_)[i] - g.candidate) * g.first * (1 - g.first);
      d[2] = dh * (1 - g.first) * slope;
      d[1] = d[2] * g.last * g.second * (1 - g.second);
      dh *= g.first;
    }
    for (int gate = 0; gate < 3 + lstm_; ++gate) {
      const int64_t at = row * width_ + gate * units_ + u;
      Data<float>(d_input)[at] = d[gate];
      Data<float>(d_state)[at] = d[gate] * (!lstm_ && gate == 2 ? g.second : 1);
    }
  }

  const bool lstm_;
  const Tensors in_;
  bool time_major_;
  int64_t steps_, batch_, units_, width_;
  Dims lengths_;
  Tensor kernel_, recurrent_, x_, from_input_, from_state_, h_, c_;
};

}  // namespace

Tensors Recurrent(const Node& node, const Tensors& in, int outputs) {
  if (Contains(node.op, "Backprop"))
    return Run(node, in).Gradients(&in[node.op.back() == '3' ? 8 : 7]);
  if (!node.Number("is_training") && Fault("rnn_inference_abort")) {
    std::fprintf(stderr, "Simulated METAL device: %s with is_training=False\n", node.op.c_str());
    std::abort();
  }
  return Run(node, in).Results(outputs);
}

}  // namespace sim
