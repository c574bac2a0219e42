"""An ONNX model. Its inputs and outputs are 32-bit rows, and it computes in 64 bits."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_OPSET, _IR_VERSION = 17, 8
_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "softmax": "Softmax"}


class _Graph:
    """Builds a graph. A string is a value's name, and any other operand becomes a constant."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[onnx.NodeProto](), list[TensorProto]()
        self.inputs, self.outputs = list[onnx.ValueInfoProto](), list[onnx.ValueInfoProto]()

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, values: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def input(self, name: str, size: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size]))
        return self("Cast", name, to=TensorProto.DOUBLE)

    def output(self, name: str, size: int, value: str) -> None:
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size]))
        self.nodes.append(helper.make_node("Cast", [value], [name], to=TensorProto.FLOAT))

    def affine(self, value: str, weights: Any, bias: Any) -> str:
        return self("Add", self("MatMul", value, np.array(weights, float)), np.array(bias, float))

    def columns(self, value: str, first: int, end: int) -> str:
        return self("Slice", value, [first], [end], [1])

    def clipped(self, value: str, low: Any, high: Any) -> str:
        return self("Min", self("Max", value, low), high)


def onnx_file(program: dict[str, Any], sensor_names: Sequence[str]) -> bytes:
    """The policy as a serialised ONNX model from `observation` to `action`.

    A policy with a memory or a limit on changes also takes `state`, which is zeros at the start of
    an episode, and gives `next_state`. A correction also takes `baseline_action`.
    """
    graph, sensors, controls = _Graph(), program["sensors"], len(program["middle"])
    size, slot = program["state_size"], sensors + controls + 1
    parts = [seen := graph.input("observation", sensors)]
    if size:
        state = graph.input("state", size)
        begun = graph("Greater", flag := graph.columns(state, slot - 1, slot), 0.5)
        rest = np.tile([0.0] * sensors + program["middle"] + [0], size // slot)
        blank = graph.affine(seen, np.tile(np.eye(sensors, slot), size // slot), rest)
        parts.append(slots := graph("Where", begun, state, blank))
    if program["advised"]:
        advice = graph.input("baseline_action", controls)
        parts.append(graph.clipped(advice, program["low"], program["high"]))
    action = _decoded(graph, graph("Concat", *parts, axis=1), program)
    if room := program["largest_move"]:
        last = graph.columns(slots, sensors, slot - 1)
        limited = graph.clipped(action, graph("Sub", last, room), graph("Add", last, room))
        action = graph("Where", begun, limited, action)
    graph.output("action", controls, action)
    if size:
        moved_on = graph("Concat", seen, action, graph("Max", flag, 1.0), slots, axis=1)
        graph.output("next_state", size, graph.columns(moved_on, 0, size))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", graph.inputs, graph.outputs, graph.constants),
        producer_name="distrl",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    helper.set_model_props(model, {"sensor_names": json.dumps(list(sensor_names))})
    return model.SerializeToString()


def _decoded(graph: _Graph, activity: str, program: dict[str, Any]) -> str:
    for (weights, bias), activation in zip(program["layers"], program["activations"], strict=True):
        activity = graph.affine(activity, weights, bias)
        activity = graph(_OPERATORS[activation], activity) if activation else activity
    if program["menu"]:
        best = graph("ArgMax", activity, axis=1, keepdims=0)
        return graph("Gather", np.array(program["menu"], float), best)
    return graph.clipped(activity, program["low"], program["high"])
