"""The few messages of ONNX that our graphs are made of, each as its bytes. The field numbers are onnx.proto's.

The onnx library writes the same bytes, but it takes half as long as torch to import, and a robot's computer lacks it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from servoloop.core.arrays import Array
from servoloop.formats.policy.protobuf import field, read_fields

IR_VERSION = 8
OPSET = 17
ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float64": 11}

MODEL_IR_VERSION, MODEL_PRODUCER, MODEL_GRAPH, MODEL_OPSET, MODEL_METADATA = 1, 2, 7, 8, 14
OPSET_DOMAIN, OPSET_VERSION = 1, 2
METADATA_NAME, METADATA_TEXT = 1, 2
GRAPH_NODE, GRAPH_NAME, GRAPH_CONSTANT, GRAPH_INPUT, GRAPH_OUTPUT = 1, 2, 5, 11, 12
NODE_INPUT, NODE_OUTPUT, NODE_OPERATOR, NODE_ATTRIBUTE = 1, 2, 4, 5
ATTRIBUTE_NAME, ATTRIBUTE_FLOAT, ATTRIBUTE_INT, ATTRIBUTE_INTS, ATTRIBUTE_KIND = 1, 2, 3, 8, 20
FLOAT_KIND, INT_KIND, INTS_KIND = 1, 2, 7
TENSOR_SIZE, TENSOR_TYPE, TENSOR_NAME, TENSOR_DATA = 1, 2, 8, 9
VALUE_NAME, VALUE_TYPE, TYPE_TENSOR, TYPE_ELEMENT, TYPE_SHAPE = 1, 2, 1, 1, 2
SHAPE_AXIS, AXIS_SIZE, AXIS_NAME = 1, 1, 2

Attribute = int | float | Sequence[int]


def model(
    name: str, nodes: Sequence[bytes], inputs: Sequence[bytes], outputs: Sequence[bytes], constants: Sequence[bytes]
) -> bytes:
    """A whole file. `inputs` and `outputs` are from `value_info`, and `constants` from `tensor`."""
    graph = field(GRAPH_NODE, *nodes) + field(GRAPH_NAME, name) + field(GRAPH_CONSTANT, *constants)
    graph += field(GRAPH_INPUT, *inputs) + field(GRAPH_OUTPUT, *outputs)
    header = field(MODEL_IR_VERSION, IR_VERSION) + field(MODEL_PRODUCER, "servoloop")
    opset = field(OPSET_DOMAIN, "") + field(OPSET_VERSION, OPSET)
    return header + field(MODEL_GRAPH, graph) + field(MODEL_OPSET, opset)


def metadata(name: str, text: str) -> bytes:
    """To add to the end of a model."""
    return field(MODEL_METADATA, field(METADATA_NAME, name) + field(METADATA_TEXT, text))


def node(operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Attribute) -> bytes:
    described = (_attribute(name, value) for name, value in sorted(attributes.items()))
    wiring = field(NODE_INPUT, *inputs) + field(NODE_OUTPUT, *outputs)
    return wiring + field(NODE_OPERATOR, operator) + field(NODE_ATTRIBUTE, *described)


def tensor(name: str, array: Array) -> bytes:
    layout = field(TENSOR_SIZE, *array.shape) + field(TENSOR_TYPE, ELEMENT_TYPES[array.dtype.name])
    little_endian = array.astype(array.dtype.newbyteorder("<"))
    return layout + field(TENSOR_NAME, name) + field(TENSOR_DATA, little_endian.tobytes())


def value_info(name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> bytes:
    """Declares an input or an output. An axis that has a name in place of a size may have any size."""
    axes = (field(AXIS_NAME if isinstance(size, str) else AXIS_SIZE, size) for size in shape)
    kind = field(TYPE_ELEMENT, ELEMENT_TYPES[np.dtype(dtype).name]) + field(TYPE_SHAPE, field(SHAPE_AXIS, *axes))
    return field(VALUE_NAME, name) + field(VALUE_TYPE, field(TYPE_TENSOR, kind))


def read_constants(data: bytes) -> dict[str, Array]:
    """Those of a model's constants that are stored as `tensor` stores them, by name."""
    dtypes = {number: np.dtype(name).newbyteorder("<") for name, number in ELEMENT_TYPES.items()}
    constants = {}
    for graph in _contents(data, MODEL_GRAPH):
        for stored in _contents(graph, GRAPH_CONSTANT):
            fields = list(read_fields(stored))
            shape = [each.integer for each in fields if each.number == TENSOR_SIZE]
            parts = {each.number: each for each in fields}
            if TENSOR_DATA in parts and parts[TENSOR_TYPE].integer in dtypes:
                values = np.frombuffer(parts[TENSOR_DATA].content, dtypes[parts[TENSOR_TYPE].integer])
                constants[parts[TENSOR_NAME].content.decode()] = values.reshape(shape)
    return constants


def _contents(message: bytes, number: int) -> Iterator[bytes]:
    return (each.content for each in read_fields(message) if each.number == number)


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, float):
        content, kind = field(ATTRIBUTE_FLOAT, value), FLOAT_KIND
    elif isinstance(value, int):
        content, kind = field(ATTRIBUTE_INT, value), INT_KIND
    else:
        content, kind = field(ATTRIBUTE_INTS, *map(int, value)), INTS_KIND
    return field(ATTRIBUTE_NAME, name) + content + field(ATTRIBUTE_KIND, kind)
