"""The `compare` command."""


def compare() -> None:
    raise NotImplementedError
