"""An ONNX model. It computes in 64 bits, and its rows have 32 wherever that loses nothing."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from distrl.exports.labels import Labels
from distrl.policies.runtime import NOT_FINITE, OK, OUT_OF_RANGE

_OPSET, _IR_VERSION = 17, 8
_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "softmax": "Softmax"}


class _Graph:
    """Builds a graph. A string is a value's name, and any other operand becomes a constant."""

    def __init__(self, row_type: int) -> None:
        self._row_type = row_type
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
        self.inputs.append(helper.make_tensor_value_info(name, self._row_type, ["batch", size]))
        return self("Cast", name, to=TensorProto.DOUBLE)

    def output(self, name: str, size: int, value: str, kind: int | None = None) -> None:
        kind = kind or self._row_type
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["batch", size]))
        self.nodes.append(helper.make_node("Cast", [value], [name], to=kind))

    def affine(self, value: str, weights: Any, bias: Any) -> str:
        return self("Add", self("MatMul", value, np.array(weights, float)), np.array(bias, float))

    def columns(self, value: str, first: int, end: int) -> str:
        return self("Slice", value, [first], [end], [1])

    def clipped(self, value: str, low: Any, high: Any) -> str:
        return self("Min", self("Max", value, low), high)

    def within(self, value: str, low: Any, high: Any) -> str:
        """For each row, whether all of it is within the bounds. NaN never is."""
        inside = self("And", self("GreaterOrEqual", value, low), self("LessOrEqual", value, high))
        least = self("ReduceMin", self("Cast", inside, to=TensorProto.FLOAT), axes=[1])
        return self("Cast", least, to=TensorProto.BOOL)


def onnx_file(program: dict[str, Any], labels: Labels) -> bytes:
    """The policy as a serialised ONNX model from `observation` to `action` and `status`.

    A policy with a memory or a limit on changes also takes `state`, which is zeros at the start of
    an episode, and gives `next_state`. A correction also takes `baseline_action`.
    """
    graph = _Graph(TensorProto.FLOAT if program["fits_32_bits"] else TensorProto.DOUBLE)
    sensors, controls = program["sensors"], len(program["middle"])
    size, slot = program["state_size"], sensors + controls + 1
    parts = [seen := graph.input("observation", sensors)]
    if size:
        state = graph.input("state", size)
        begun = graph("Greater", flag := graph.columns(state, slot - 1, slot), 0.5)
        rest = np.tile([0.0] * sensors + program["middle"] + [0], size // slot)
        blank = graph.affine(seen, np.tile(np.eye(sensors, slot), size // slot), rest)
        parts.append(slots := graph("Where", begun, state, blank))
    trusted, given = _in_range(graph, graph("Concat", *parts, axis=1), program), list(parts)
    if program["with_baseline"]:
        given.append(baseline_action := graph.input("baseline_action", controls))
        parts.append(graph.clipped(baseline_action, program["low"], program["high"]))
    action = _decoded(graph, graph("Concat", *parts, axis=1), program)
    if room := program["largest_move"]:
        last = graph.columns(slots, sensors, slot - 1)
        limited = graph.clipped(action, graph("Sub", last, room), graph("Add", last, room))
        action = graph("Where", begun, limited, action)
    largest = np.finfo(float).max
    finite = graph.within(graph("Concat", *given, axis=1), -largest, largest)
    graph.output("action", controls, graph("Where", finite, action, np.nan))
    if size:
        moved_on = graph("Concat", seen, action, graph("Max", flag, 1.0), slots, axis=1)
        following = graph("Where", finite, graph.columns(moved_on, 0, size), state)
        graph.output("next_state", size, following)
    status = graph("Where", finite, graph("Where", trusted, OK, OUT_OF_RANGE), NOT_FINITE)
    graph.output("status", 1, status, TensorProto.INT32)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", graph.inputs, graph.outputs, graph.constants),
        producer_name="distrl",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in vars(labels).items()})
    return model.SerializeToString()


def _in_range(graph: _Graph, known: str, program: dict[str, Any]) -> str:
    """Whether the observation and those in the slots after it are all within the trusted range."""

    def bound(sensors: list[float], others: float) -> Any:
        slot = sensors + [others] * (len(program["middle"]) + 1)
        return np.concatenate([sensors, np.resize(slot, program["state_size"])])

    low, high = bound(program["trusted_low"], -np.inf), bound(program["trusted_high"], np.inf)
    return graph.within(known, low, high)


def _decoded(graph: _Graph, activity: str, program: dict[str, Any]) -> str:
    for (weights, bias), activation in zip(program["layers"], program["activations"], strict=True):
        activity = graph.affine(activity, weights, bias)
        activity = graph(_OPERATORS[activation], activity) if activation else activity
    if program["discretised_actions"]:
        best = graph("ArgMax", activity, axis=1, keepdims=0)
        return graph("Gather", np.array(program["discretised_actions"], float), best)
    return graph.clipped(activity, program["low"], program["high"])
