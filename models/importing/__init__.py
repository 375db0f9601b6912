"""What the readers of ONNX and TensorFlow Lite files share.

`builder` collects operators and folds work on constants; `batching` widens a finished graph.
`control` makes a straight run of branches and loops, and `recurrent` of recurrent layers.
"""
