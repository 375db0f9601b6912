"""The `validate` command."""


def validate() -> None:
    raise NotImplementedError
