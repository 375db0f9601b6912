"""Work that spans NeuronCores: links between chips, collectives, and sharded decoders."""
