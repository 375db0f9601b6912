"""What models/graph.py promises of any graph."""

from cyclebed.models.graph import Graph


def assert_well_formed(graph: Graph) -> None:
    ready = {tensor.name: tensor for tensor in graph.inputs}
    for operator in graph.operators:
        computed = [tensor for tensor in operator.inputs if not tensor.constant]
        assert computed, operator.name
        assert all(ready[tensor.name] == tensor for tensor in computed), operator.name
        assert operator.output.name not in ready
        assert not operator.output.constant
        assert min(operator.output.shape) >= 1
        assert all(axis >= 0 for axis in operator.axes)
        ready[operator.output.name] = operator.output
    assert len({operator.name for operator in graph.operators}) == len(graph.operators)
    assert not ready.keys() & {tensor.name for tensor in graph.constants}
    assert all(ready[tensor.name] == tensor for tensor in graph.outputs)
    used = {tensor.name for operator in graph.operators for tensor in operator.inputs}
    assert ready.keys() - used <= {tensor.name for tensor in graph.outputs}, "unused work"
