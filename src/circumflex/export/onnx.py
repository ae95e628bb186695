"""A graph as an ONNX model, in double precision throughout.

Every tensor between the inputs and the outputs is (rows, 1), or a constant.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from circumflex.core import graph
from circumflex.core.arrays import Array
from circumflex.core.errors import import_extra
from circumflex.core.expressing import NotExportable
from circumflex.core.graph import Branches, Expression, Pieces
from circumflex.core.limits import MAX_ONNX_SPLITS

#: The oldest versions that have trees in double precision. onnxruntime has them from 1.21.
_OPSETS, _IR_VERSION = {"": 20, "ai.onnx.ml": 5}, 10
_OF_MACHINE_LEARNING = ("LabelEncoder", "TreeEnsemble")
_OPERATORS = {
    **{name: name.title() for name in ("exp", "log", "sqrt", "abs", "floor", "sin")},
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"less": "Less", "less or equal": "LessOrEqual", "equal": "Equal", "missing": "IsNaN"},
    **{"not": "Not", "least": "Min", "greatest": "Max"},
}
#: Each set of levels is a column beside a run of trees. This bounds their memory, for each row.
_MOST_SETS = 250


def model_bytes(
    inputs: Sequence[Expression], outputs: Mapping[str, Expression], facts: Mapping[str, str]
) -> bytes:
    """A file that takes these source columns. The `facts` are its metadata."""
    onnx, order = import_extra("onnx", "onnx", "ONNX files need"), graph.in_order(outputs.values())
    n_splits = sum(each.detail.n_splits for each in order if each.operation == "trees")
    if n_splits > MAX_ONNX_SPLITS:
        raise NotExportable(
            f"its trees would have {n_splits:,} splits, and the limit is {MAX_ONNX_SPLITS:,}"
        )
    model = onnx.helper.make_model(
        onnx.helper.make_graph([], "predict", [], []),
        opset_imports=[onnx.helper.make_opsetid(*each) for each in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="circumflex",
    )
    onnx.helper.set_model_props(model, dict(facts))
    _Writer(onnx, model.graph, inputs, outputs).write(order)
    return bytes(model.SerializeToString())


class _Writer:
    """Adds to the `graph`. `tensors` has the name of each expression's tensor."""

    def __init__(
        self, onnx: Any, graph: Any, inputs: Sequence[Expression], outputs: Mapping[str, Expression]
    ) -> None:
        self.onnx, self.graph, self.inputs, self.outputs = onnx, graph, inputs, outputs
        self.tensors: dict[Expression, str] = {}
        self.made: dict[Any, str] = {}
        taken = {*outputs, *(each.detail for each in inputs)}
        self.names = (name for n in itertools.count() if (name := f"t{n}") not in taken)

    def write(self, order: list[Expression]) -> None:
        for each in self.inputs:
            self.graph.input.append(self._declared(each.detail, each.operation == "text"))
        for expression in order:
            self.tensors[expression] = self._tensor(expression)
        for name, output in self.outputs.items():
            is_text = output.operation == "label" and _are_texts(output.detail)
            self.graph.output.append(self._declared(name, is_text))
            sources = [self._for_each_row(output), self._constant([-1], np.int64)]
            self.graph.node.append(self.onnx.helper.make_node("Reshape", sources, [name]))

    def _declared(self, name: str, is_text: bool) -> Any:
        kind = self.onnx.TensorProto.STRING if is_text else self.onnx.TensorProto.DOUBLE
        return self.onnx.helper.make_tensor_value_info(name, kind, ["rows"])

    def _tensor(self, expression: Expression) -> str:
        operation, arguments, detail = expression.operation, expression.arguments, expression.detail
        parts = [self.tensors[each] for each in arguments]
        if operation in graph.READINGS:
            return self._as_column(detail)
        if operation in _OPERATORS:
            return self._node(_OPERATORS[operation], *parts)
        match operation:
            case "constant":
                return self._constant(detail, np.bool_ if expression.is_test else np.float64)
            case "any" | "all":
                operator = "Or" if operation == "any" else "And"
                return functools.reduce(functools.partial(self._node, operator), parts)
            case "cos":
                # Older runtimes have no cosine in double precision.
                return self._node("Sin", self._node("Add", parts[0], self._constant(np.pi / 2)))
            case "fill":
                return self._node("Where", self._node("IsNaN", parts[0]), parts[1], parts[0])
            case "cases":
                chosen = parts[-1]
                for test, value in zip(parts[-3::-2], parts[-2::-2], strict=True):
                    chosen = self._node("Where", test, value, chosen)
                return chosen
            case "place":
                return self._place(arguments[0], *detail)
            case "lookup":
                kind = np.bool_ if expression.is_test else np.float64
                return self._node("Gather", self._constant(detail.cells, kind), parts[0])
            case "linear":
                weights, intercept = map(self._constant, (np.c_[list(detail[0])], detail[1]))
                return self._node(
                    "Add", self._node("MatMul", self._matrix(arguments), weights), intercept
                )
            case "piecewise":
                return self._piecewise(self._for_each_row(arguments[0]), detail)
            case "trees":
                return self._trees(arguments, detail)
            case "rank":
                return self._columns(self._sorted(arguments), [detail])
        place = self._place(
            arguments[0], [(float(at), at) for at in range(len(detail))], len(detail)
        )
        if _are_texts(detail):
            return self._node("Gather", self._constant([*map(str, detail), "", ""], object), place)
        return self._node("Gather", self._constant([*detail, np.nan, np.nan]), place)

    def _node(self, operator: str, *sources: str, **attributes: Any) -> str:
        """A node without attributes is made once."""
        key = (operator, *sources)
        if attributes or key not in self.made:
            domain = "ai.onnx.ml" if operator in _OF_MACHINE_LEARNING else ""
            self.made[key] = name = next(self.names)
            node = self.onnx.helper.make_node(
                operator, sources, [name], domain=domain, **attributes
            )
            self.graph.node.append(node)
        return self.made[key]

    def _constant(self, values: Any, kind: type = np.float64) -> str:
        array: Array = np.array(values, dtype=kind)
        key = (kind, array.shape, array.tobytes() if kind is not object else tuple(values))
        if key not in self.made:
            self.made[key] = name = next(self.names)
            self.graph.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return self.made[key]

    def _as_column(self, name: str) -> str:
        return self._node("Unsqueeze", name, self._constant([1], np.int64))

    def _for_each_row(self, expression: Expression) -> str:
        leaf = expression.arguments[0] if expression.operation == "label" else expression
        if leaf.operation != "constant":
            return self.tensors[expression]
        shape = self._node("Shape", self._as_column(self.inputs[0].detail))
        return self._node("Expand", self.tensors[expression], shape)

    def _matrix(self, values: Sequence[Expression]) -> str:
        return self._side_by_side([self._for_each_row(each) for each in values])

    def _side_by_side(self, parts: list[str]) -> str:
        key = ("Concat", *parts)
        return parts[0] if len(parts) == 1 else self.made.get(key) or self._node(*key, axis=1)

    def _columns(self, matrix: str, positions: Any) -> str:
        return self._node("Gather", matrix, self._constant(positions, np.int64), axis=1)

    def _sorted(self, values: Sequence[Expression]) -> str:
        sources = [self._matrix(values), self._constant([len(values)], np.int64)]
        if (key := ("TopK", *sources)) not in self.made:
            self.made[key], positions = next(self.names), next(self.names)
            node = self.onnx.helper.make_node(
                "TopK", sources, [self.made[key], positions], largest=0
            )
            self.graph.node.append(node)
        return self.made[key]

    def _place(self, value: Expression, places: Sequence[tuple[Any, int]], n_levels: int) -> str:
        array, source = self.onnx.numpy_helper.from_array, self.tensors[value]
        if value.operation == "text":
            found = {"": n_levels + 1} | dict(places)
            keys = {"keys_strings": list(found)}
        else:
            found = {np.nan: n_levels + 1} | dict(places)
            keys = {"keys_tensor": array(np.array(list(found), np.float64))}
        values = list(found.values())
        return self._node(
            "LabelEncoder", source, values_int64s=values, default_int64=n_levels, **keys
        )

    def _piecewise(self, value: str, pieces: Pieces) -> str:
        """A binary search for the piece, and then Horner's rule."""
        n_bits = len(pieces.edges).bit_length()
        starts = np.full(2**n_bits, np.nan)
        starts[1 : len(pieces.origins)] = pieces.edges
        piece = self._constant([[0]], np.int64)
        for bit in reversed(range(n_bits)):
            further = self._node("Add", piece, self._constant(2**bit, np.int64))
            start = self._node("Gather", self._constant(starts), further)
            piece = self._node("Where", self._node("LessOrEqual", start, value), further, piece)
        origin = self._node("Gather", self._constant(pieces.origins), piece)
        x, total = self._node("Sub", value, origin), self._constant(0)
        for coefficients in pieces.coefficients.T[::-1]:
            own = self._node("Gather", self._constant(coefficients), piece)
            total = self._node("Add", self._node("Mul", total, x), own)
        return total

    def _trees(self, inputs: Sequence[Expression], trees: Branches) -> str:
        """The operator's own test of a set is not used: some runtimes get it wrong."""
        n_sets = np.add.reduceat(trees.set_numbers >= 0, trees.roots, dtype=np.int64)
        has_few = len(np.unique(trees.set_numbers)) * len(inputs) <= _MOST_SETS
        runs = np.zeros(len(n_sets)) if has_few else n_sets.cumsum() // _MOST_SETS
        sums = [self._ensemble(inputs, trees.of_trees(runs == run)) for run in np.unique(runs)]
        return functools.reduce(functools.partial(self._node, "Add"), sums)

    def _ensemble(self, inputs: Sequence[Expression], trees: Branches) -> str:
        parts, columns, cuts = [self._matrix(inputs)], trees.columns.copy(), trees.values.copy()
        by_set, width = trees.set_numbers >= 0, len(inputs)
        for column in np.unique(trees.columns[by_set]).tolist():
            nodes = np.flatnonzero(by_set & (trees.columns == column))
            # The side of a missing value is part of the set's column.
            keys = 2 * trees.set_numbers[nodes] + trees.missing_left[nodes]
            distinct, places = np.unique(keys, return_inverse=True)
            sets = [trees.sets[key // 2] for key in distinct.tolist()]
            parts.append(self._sides(inputs[column], sets, distinct % 2 == 1))
            columns[nodes], cuts[nodes], width = width + places, 0.5, width + len(sets)
        is_split = columns >= 0
        splits = np.flatnonzero(is_split)
        numbers = np.where(is_split, is_split.cumsum(), (~is_split).cumsum()) - 1
        left, array = splits + trees.jumps[splits], self.onnx.numpy_helper.from_array
        # Older runtimes take a root for a leaf if its split child and its leaf child have the same
        # number. So each leaf under a root gets a copy, whose number is past those of all splits.
        firsts = trees.roots + trees.jumps[trees.roots]
        under_roots = np.concatenate([firsts, firsts + 1])
        copied, leaves = under_roots[~is_split[under_roots]], trees.values[~is_split]
        numbers[copied] = len(leaves) + np.arange(len(copied))
        leaves = np.append(leaves, trees.values[copied])
        whole_numbers = {
            "tree_roots": numbers[trees.roots],
            "nodes_featureids": columns[splits],
            "nodes_truenodeids": numbers[left],
            "nodes_trueleafs": ~is_split[left],
            "nodes_falsenodeids": numbers[left + 1],
            "nodes_falseleafs": ~is_split[left + 1],
            "nodes_missing_value_tracks_true": trees.missing_left[splits],
            "leaf_targetids": np.zeros(len(leaves)),
        }
        name = self._node(
            "TreeEnsemble",
            self._side_by_side(parts),
            n_targets=1,
            nodes_modes=array(np.zeros(len(splits), np.uint8)),
            nodes_splits=array(cuts[splits]),
            leaf_weights=array(leaves),
        )
        # make_node would check the type of each number, which takes most of a forest's time.
        for key, values in whole_numbers.items():
            attribute = self.graph.node[-1].attribute.add(
                name=key, type=self.onnx.AttributeProto.INTS
            )
            attribute.ints.extend(values.astype(np.int64).tolist())
        return name

    def _sides(self, code: Expression, sets: list[Array], missing_left: Array) -> str:
        """(rows, sets): 0 where the code is in the set, and otherwise 1."""
        n_codes = 1 + max(int(each.max(initial=0)) for each in sets)
        sides = np.ones((n_codes + 2, len(sets)), np.uint8)
        for at, members in enumerate(sets):
            sides[members, at] = 0
        sides[-1, missing_left] = 0
        value, last = self._for_each_row(code), self._constant(n_codes)
        known = self._node(
            "Where",
            self._node("IsNaN", value),
            self._constant(n_codes + 1),
            self._node("Min", value, last),
        )
        flat = self._node("Reshape", known, self._constant([-1], np.int64))
        row = self._node("Cast", flat, to=self.onnx.TensorProto.INT64)
        found = self._node("Gather", self._constant(sides, np.uint8), row)
        return self._node("Cast", found, to=self.onnx.TensorProto.DOUBLE)


def _are_texts(labels: Sequence[Any]) -> bool:
    """Or else numbers, each of which a double can hold."""
    return any(isinstance(each, str) or float(each) != each for each in labels)
