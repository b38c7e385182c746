"""A model that does next to nothing, to measure what ONNX Runtime's own profiler adds to each node."""

NODES = 32


def _field(number: int, value: int | str | bytes) -> bytes:
    """One field in protobuf's wire format, so that the onnx package is not needed."""

    def varint(rest: int) -> bytes:
        return bytes([rest]) if rest < 128 else bytes([rest & 127 | 128]) + varint(rest >> 7)

    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def chain() -> bytes:
    """A ModelProto: Identity nodes in a row, from the float scalar `v0`."""

    def scalar(name: str) -> bytes:
        return _field(1, name) + _field(2, _field(1, _field(1, 1) + _field(2, b"")))

    nodes = (_field(1, f"v{at}") + _field(2, f"v{at + 1}") + _field(4, "Identity") for at in range(NODES))
    graph = b"".join(_field(1, node) for node in nodes)
    graph += _field(2, "chain") + _field(11, scalar("v0")) + _field(12, scalar(f"v{NODES}"))
    return _field(1, 8) + _field(7, graph) + _field(8, _field(2, 17))
