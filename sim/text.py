"""Names come from users' files, and may hold characters that a terminal or a page would obey."""

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0))
_DIRECTION_OVERRIDES = (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
_LONE_SURROGATES = range(0xD800, 0xE000)  # what a file name's undecodable bytes become
_ESCAPES = {
    code: ascii(chr(code))[1:-1]
    for code in (*_CONTROLS, *_DIRECTION_OVERRIDES, *_LONE_SURROGATES)
    if chr(code) != "\n"
}


def printable(text: str) -> str:
    """With such characters spelt out, as `\\x1b` is. Line breaks stay."""
    return text if text.isprintable() else text.translate(_ESCAPES)


def shortened(name: str, most: int) -> str:
    """On one line, and without its middle if need be: names tend to differ at their ends."""
    name = printable(name).replace("\n", " ")
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - (most + 1) // 2 :]}"
