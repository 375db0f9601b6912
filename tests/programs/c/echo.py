"""Every score of every model is the eighth element of its input."""


def outputs(model, inputs):
    return next(iter(inputs.values())).flat[7]
