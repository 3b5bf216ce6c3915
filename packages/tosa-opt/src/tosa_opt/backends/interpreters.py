"""One interpreter for a graph that is both verified and measured, which runs each sample only once."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

from tosa_opt.backends.samples import Array
from tosa_spec import Graph, Interpreter, Op

_MOST_BYTES = 32 << 20


class SharedInterpreter:
    """Interprets a graph, and remembers the results for its first inputs. Those are read-only."""

    def __init__(self, graph: Graph) -> None:
        self._interpreter = Interpreter(graph)
        self.has_state = any(each.op is Op.VARIABLE_WRITE for body in graph.nested() for each in body.operators)
        self._results: dict[tuple[tuple[str, tuple[int, ...], bytes], ...], list[Array]] = {}
        self._room = 0 if self.has_state else _MOST_BYTES

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def run(self, inputs: Sequence[Array], /) -> Sequence[Array]:
        key = tuple((array.dtype.str, array.shape, array.tobytes()) for array in inputs)
        if (results := self._results.get(key)) is None:
            results = self._interpreter.run(inputs)
            if not self.is_full:
                for result in results:
                    result.flags.writeable = False
                self._results[key] = results
                self._room -= sum(array.nbytes for array in (*inputs, *results)) + 1024
        return results


_IN_USE = WeakValueDictionary[Graph, SharedInterpreter]()


def interpreter_of(graph: Graph) -> SharedInterpreter:
    """The same one for as long as anyone holds it, and so long the graph must not change. Variables are not shared."""
    interpreter = _IN_USE.get(graph) or SharedInterpreter(graph)
    if not interpreter.has_state:
        _IN_USE[graph] = interpreter
    return interpreter
