"""The `plan` command."""


def plan() -> None:
    raise NotImplementedError
