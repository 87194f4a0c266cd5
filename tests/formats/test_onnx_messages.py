"""Our ONNX messages are the onnx library's, byte for byte."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from servoloop.formats.policy import onnx_messages as ours

ARRAYS = {
    "matrix é": np.arange(600, dtype=np.float32).reshape(200, 3).T,
    "scalar": np.array(-1.5, dtype=np.float32),
    "empty": np.zeros((0, 2), dtype=np.int64),
    **{name: np.array([0, 1, 100]).astype(name) for name in ours.ELEMENT_TYPES},
}
ATTRIBUTES = {"epsilon": 1e-5, "axis": -1, "keepdims": 0, "perm": [0, 300, -2], "alpha": 1e30}


def librarys_model():
    node = helper.make_node("Any", ["obs", "", "scalar"], ["action", "other"], **ATTRIBUTES)
    inputs = [helper.make_tensor_value_info("obs", onnx.TensorProto.FLOAT, ["batch", 0, 200])]
    outputs = [helper.make_tensor_value_info("action", onnx.TensorProto.INT64, [])]
    constants = [numpy_helper.from_array(array, name) for name, array in ARRAYS.items()]
    graph = helper.make_graph([node, node], "policy", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", ours.OPSET)]
    model = helper.make_model(graph, ir_version=ours.IR_VERSION, opset_imports=opsets, producer_name="servoloop")
    helper.set_model_props(model, {"key": "text é" * 100})
    return model.SerializeToString()


def test_a_model_is_written_as_the_onnx_library_writes_it():
    node = ours.node("Any", ["obs", "", "scalar"], ["action", "other"], **ATTRIBUTES)
    inputs = [ours.value_info("obs", np.float32, ["batch", 0, 200])]
    outputs = [ours.value_info("action", np.int64, [])]
    constants = [ours.tensor(name, array) for name, array in ARRAYS.items()]
    written = ours.model("policy", [node, node], inputs, outputs, constants) + ours.metadata("key", "text é" * 100)
    assert written == librarys_model()


@pytest.mark.parametrize("name", ARRAYS)
def test_the_librarys_constants_are_read_back(name):
    np.testing.assert_array_equal(ours.read_constants(librarys_model())[name], ARRAYS[name], strict=True)
