"""This package loads the owner's model and runs it.

Start at `loader.load_model`, or at `inputs.open_inputs` for a model together with its data.

- `load/` finds a model's files, checks them and reads them.
- `export/` turns the network into an ONNX graph, once for each model.
- `run/` runs the graph or the network, and turns its logits into answers.
- `commands/` holds `audit inspect`, `predict`, `export` and `doctor`.
"""
