"""Branches, loops and recurrent layers."""

import pytest

from cyclebed.sim.errors import InputError
from tests.models.tflite_files import File


def loop(*, until_data):
    net, test, step = File(), File(), File()
    count, x, _ = test.input((1,), "int32"), test.input((1, 8)), test.input((8, 8))
    going = test.op("LESS", test.op("SUM", x, [0, 1]) if until_data else count, [4], dtype="bool")
    count, x, weights = step.input((1,), "int32"), step.input((1, 8)), step.input((8, 8))
    results = step.op("ADD", count, [1], dtype="int32"), step.op("FULLY_CONNECTED", x, weights)
    options = {
        "CondSubgraphIndex": net.subgraph(test, going),
        "BodySubgraphIndex": net.subgraph(step, *results, weights),
    }
    state = [0], net.input((1, 8)), net.weights(8, 8)
    return net, net.op("WHILE", *state, outputs=3, WhileOptions=options)


def test_while_runs_as_often_as_its_counter_says():
    net, (_, y, _) = loop(until_data=False)
    graph = net.graph(y)
    assert (graph.macs, graph.params, graph.warnings) == (4 * 64, 64, ())


def test_a_while_that_the_data_end_needs_its_count():
    net, (first, y, _) = loop(until_data=True)
    with pytest.raises(InputError, match=f"--shape t{first}=N"):
        net.graph(y)
    assert net.graph(y, shapes={f"t{first}": 7}).macs == 7 * 64


def test_if_takes_its_dearer_branch():
    net, cheap, dear = File(), File(), File()
    options = {
        "ThenSubgraphIndex": net.subgraph(cheap, cheap.op("RELU", cheap.input((1, 8)))),
        "ElseSubgraphIndex": net.subgraph(
            dear, dear.op("FULLY_CONNECTED", dear.input((1, 8)), dear.weights(8, 8))
        ),
    }
    graph = net.graph(
        net.op("IF", net.input((1,), "bool", "c"), net.input((1, 8)), IfOptions=options)
    )
    assert (graph.macs, graph.warnings[0][-5:]) == (64, "else.")


def lstm_weights(net):
    matrices = [net.weights(6, size) for size in (5, 6) for _ in range(4)]
    return [*matrices, None, None, None, *(net.weights(6) for _ in range(4)), None, None]


@pytest.mark.parametrize("time_major", [False, True])
def test_an_lstm_has_the_macs_of_its_formula(time_major):
    net = File()
    y = net.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        net.input((-1, 1, 5) if time_major else (1, -1, 5)),
        *lstm_weights(net),
        net.weights(1, 6),
        net.weights(1, 6),
        UnidirectionalSequenceLSTMOptions={"TimeMajor": time_major, "FusedActivationFunction": 4},
    )
    graph = net.graph(y, batch=2, seq_len=3)
    assert (graph.macs, graph.warnings) == (2 * 3 * 4 * 6 * (5 + 6), ())
    assert graph.inputs[0].shape == ((3, 2, 5) if time_major else (2, 3, 5))


def test_both_directions_count():
    net = File()
    x, states = net.input((1, 3, 5)), [net.weights(1, 6) for _ in range(4)]
    weights = lstm_weights(net) + lstm_weights(net)
    lstm = net.op(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        x,
        *weights,
        *states,
        outputs=2,
        BidirectionalSequenceLSTMOptions={"TimeMajor": False},
    )
    assert net.graph(*lstm).macs == 2 * 3 * 4 * 6 * (5 + 6)
    weights = [net.weights(*shape) for shape in [(6, 5), (6, 6), (6,), (1, 6)] * 2]
    rnn = net.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        x,
        *weights,
        BidirectionalSequenceRNNOptions={"MergeOutputs": True},
    )
    graph = net.graph(rnn)
    assert (graph.macs, graph.outputs[0].shape) == (2 * 3 * 6 * (5 + 6), (1, 3, 12))
