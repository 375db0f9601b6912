"""The `llm` workload: a language model served token by token on NeuronCores."""
