"""`assert_parity` and the callback."""

import warnings

import numpy as np
import pytest

from tests import support
from tests.model.support import faults, keras, layers_of, mlp, needs_a_lost_relu
from tfmetal_compat import parity

X = np.random.default_rng(0).normal(size=(16, 4))
Y = np.arange(16) % 3


def dense_relu(x, weights, scale=1.0):
    import tensorflow as tf

    return tf.nn.relu(tf.nn.bias_add(x @ weights["w"], weights["b"])) * scale


def fit(callback, epochs=2):
    model = mlp()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        history = model.fit(
            X, Y, batch_size=4, epochs=epochs, verbose=0, shuffle=False, callbacks=callback
        )
    said = [str(warning.message) for warning in caught if warning.category is RuntimeWarning]
    return model, history, said


@pytest.mark.device
@pytest.mark.matrix
def test_the_failure_explains_itself(fixes_off):
    with pytest.raises(AssertionError) as caught:
        parity.assert_parity(dense_relu, X, {"w": X[:4], "b": X[0]}, 2.0)
    for part in (
        "The simulated GPU computes dense_relu wrongly",
        "MatMul + BiasAdd + Relu, fused into _FusedMatMul",
        "in a graph",
        "and the CPU 0;",
        "`import tfmetal_compat` cures it",
    ):
        assert part in str(caught.value)


@pytest.mark.device
def test_the_assertion_sees_the_fixes_as_they_are():
    arguments = (dense_relu, X, {"w": X[:4], "b": X[0]})
    assert parity.assert_parity(*arguments).with_fixes
    with pytest.raises(AssertionError, match="without the fixes"):
        parity.assert_parity(*arguments, with_fixes=False)


@pytest.mark.device
def test_gradients_of_arguments_and_of_variables(fixes_off):
    import tensorflow as tf

    weight = tf.Variable([0.5, -1.0])
    with faults("noise", "scale:TanhGrad"):
        parity.assert_parity(tf.tanh, X, gradients=False)
        with pytest.raises(AssertionError, match=r"TanhGrad .* in the gradients"):
            parity.assert_parity(tf.tanh, X)
        with pytest.raises(AssertionError, match="TanhGrad"):
            parity.assert_parity(lambda: tf.tanh(weight))
        parity.assert_parity(lambda: weight.assign_add([1.0, 1.0]) * 2)
    assert weight.numpy().tolist() == [0.5, -1.0]


@pytest.mark.device
@pytest.mark.parametrize("fixed", [False, True])
def test_work_that_never_reaches_the_gpu_does_not_pass(fixes_off, fixed):
    import tensorflow as tf

    with pytest.raises(AssertionError, match="none was compared"):
        parity.assert_parity(tf.math.lgamma, X, gradients=False, with_fixes=fixed)


def test_without_a_gpu_nothing_passes_silently():
    support.script(
        """
        import pytest, tensorflow as tf
        tf.config.set_visible_devices([], "GPU")
        from tests.model.support import mlp
        from tests.model.test_own_code import fit
        from tfmetal_compat import parity

        with pytest.raises(RuntimeError, match="sees no GPU"):
            parity.assert_parity(tf.tanh, tf.ones(3))
        with pytest.raises(RuntimeError, match="sees no GPU"):
            parity.check_model(mlp())
        (said,) = fit([parity.ParityCallback(every=1)])[2]
        assert "checks nothing" in said and "sees no GPU" in said
        """
    )


@pytest.mark.device
@pytest.mark.matrix
def test_the_callback_warns_once_and_changes_nothing(fixes_off):
    needs_a_lost_relu()
    callback = parity.ParityCallback(X, Y, every=3)
    model, _, said = fit([callback])
    assert list(callback.reports) == [0, 3, 6]
    assert layers_of(callback.report) == {"hidden"}
    assert len(said) == 1 and "Relu, fused into _FusedMatMul, of 'hidden'" in said[0]
    for checked, unchecked in zip(model.get_weights(), fit([])[0].get_weights()):
        np.testing.assert_array_equal(checked, unchecked)


@pytest.mark.device
def test_the_callback_stops_at_a_fault_that_appears_late(fixes_off):
    from tfmetal_compat import simulator

    def spoil(epoch, logs):
        simulator.set_faults(["scale:ReluGrad"])

    callback = parity.ParityCallback(every=5, action="stop")
    with faults("noise"):
        _, history, said = fit([callback, keras().callbacks.LambdaCallback(on_epoch_end=spoil)], 9)
    assert [report.ok for report in callback.reports.values()] == [True, False]
    assert len(history.epoch) == 2 and said[0].endswith("Training stops.")


@pytest.mark.device
def test_the_callback_is_silent_with_the_fixes_and_shows_in_a_notebook():
    callback = parity.ParityCallback()
    assert fit([callback])[2] == []
    assert list(callback.reports) == [0] and callback.report.ok
    assert "<svg" in callback._repr_html_() and "hidden" in callback._repr_html_()
    with pytest.raises(ValueError, match="Did you mean 'stop'"):
        parity.ParityCallback(action="stopp")
