"""Reading xclbins: real ones, containers built here from xclbin.h's layout, and descriptions."""

import json
import random
import struct
import tracemalloc
from collections import Counter

import pytest

from cyclebed.devices.fpga.images import read_xclbin
from cyclebed.devices.fpga.xclbin import CuType
from cyclebed.sim.errors import InputError

BITSTREAM, XML, MEMORIES, CONNECTIONS, IPS, CLOCKS, KEY_VALUES, SOFT = 0, 2, 6, 7, 8, 11, 15, 23
UUID = bytes(range(16))


def table(head, row, *rows):
    return struct.pack(head, len(rows)) + b"".join(struct.pack(row, *each) for each in rows)


def connections(*rows):
    return table("<i", "<iii", *rows)


def soft_kernel(symbol, instances):
    return struct.pack("<7I", 28, 0, 0, 0, 0, 32, instances) + b"lib\0" + symbol + b"\0"


def key_value(value):
    pairs = [{"key": "built by", "value": "not JSON"}, {"key": "vadd", "value": value}]
    return json.dumps({"key_values": pairs}).encode()


SECTIONS = {
    MEMORIES: table(
        "<i4x", "<BB6xQQ16s", (1, 1, 1024, 0x4000, b"DDR[0]"), (6, 0, 256, 0, b"HBM[0]")
    ),
    IPS: table(
        "<i4x",
        "<IIQ64s",
        (7, 0, 0, b"helper:helper_0"),
        (3, 0, 0x100, b"ddr_controller"),
        (1, 0x101, 0x1800000, b"vadd:vadd_1"),
        (1, 0x200, 2**64 - 1, b"fir:fir_1"),
    ),
    CONNECTIONS: connections((1, 2, 0), (0, 2, 0)),
    CLOCKS: table("<h", "<HB5x128s", (500, 2, b"KERNEL_CLK"), (287, 1, b"DATA_CLK")),
    XML: b"""<project><kernel name="vadd">
        <port name="G" mode="master" dataWidth="128"/><port name="C" mode="slave" dataWidth="32"/>
        <arg id="0" port="G"/><arg id="1" port="G"/><arg id="2" port="C"/></kernel></project>""",
    KEY_VALUES: key_value('{"alias": "ADD", "plugin": "libadd.so", "maxCapacity": "497664000"}'),
    SOFT: soft_kernel(b"decoder", 2),
}


def container(sections, bitstream_bytes=0):
    """With a bitstream last, whose bytes are left for the caller to add."""
    sizes = [*((kind, len(data)) for kind, data in sections), (BITSTREAM, bitstream_bytes)]
    header, offset = bytearray(456), 456 + 40 * len(sizes)
    for kind, size in sizes:
        header += struct.pack("<I16s4xQQ", kind, b"", offset, size)
        offset += size
    header[:8], header[352:357], header[416:432] = b"xclbin2\0", b"shell", UUID
    struct.pack_into("<Q", header, 304, offset)
    struct.pack_into("<I", header, 448, len(sizes))
    return bytes(header) + b"".join(data for _, data in sections)


WHOLE = container(SECTIONS.items())


def changed(kind, data):
    return container((SECTIONS | {kind: data}).items())


def patched(offset, layout, value):
    data = bytearray(WHOLE)
    struct.pack_into(layout, data, offset, value)
    return data


@pytest.fixture
def read(tmp_path):
    def read(content):
        data = json.dumps(content).encode() if isinstance(content, dict) else content
        (tmp_path / "design.xclbin").write_bytes(data)
        return read_xclbin(tmp_path / "design.xclbin")

    return read


@pytest.mark.parametrize(
    ("file", "uuid", "used", "cus"),
    [
        (
            "f1_idct",
            "f4e5382c270636282fc1434f6f9554d7",
            [0, 1],
            [("krnl_idct:krnl_idct_1", 0x20000, ((0, 0), (1, 0), (2, 1)), False)],
        ),
        (
            "f1_fir_streaming",
            "f2d35adb1e7e4b0950f87c1208c936a1",
            [0, 2, 7, 8],
            [
                ("krnl_fir:krnl_fir_1", 2**64 - 1, ((1, 7), (0, 8)), True),
                ("krnl_mm2s:krnl_mm2s_1", 0, ((0, 0), (1, 8)), False),
                ("krnl_s2mm:krnl_s2mm_1", 0x10000, ((0, 2), (1, 7)), False),
            ],
        ),
    ],
)
def test_files_that_vitis_built(shared_data, file, uuid, used, cus):
    image = read_xclbin(shared_data / "xclbins" / f"{file}.xclbin")
    assert (image.uuid.hex(), image.clock_hz) == (uuid, 250e6)
    assert image.platform == "xilinx_aws-vu9p-f1_shell-v04261818_201920_2"
    assert [(c.name, c.base_address, c.connections, c.free_running) for c in image.cus] == cus
    assert {(cu.alias, cu.max_capacity) for cu in image.cus} == {("", 0)}
    assert [index for index, bank in enumerate(image.banks) if bank.used] == used
    assert [(bank.tag, bank.type, bank.size_kb, bank.kind) for bank in image.banks[:7]] == [
        *((f"bank{index}", 1, 16_777_216, "ddr") for index in range(4)),
        *((f"PLRAM[{index}]", 2, 128, "sram") for index in range(3)),
    ]
    assert [bank.base_address >> 32 for bank in image.banks[:4]] == [8, 0, 4, 12]
    assert all(bank.type == 9 and bank.kind is None for bank in image.banks[7:])


def test_every_section(read):
    image = read(WHOLE)
    assert (image.uuid, image.platform, image.clock_hz) == (UUID, "shell", 287e6)
    assert [(bank.tag, bank.size_kb, bank.base_address, bank.used) for bank in image.banks] == [
        ("DDR[0]", 1024, 0x4000, True),
        ("HBM[0]", 256, 0, False),
    ]
    assert [(cu.name, cu.type, cu.free_running) for cu in image.cus] == [
        ("vadd:vadd_1", CuType.HARDWARE, False),
        ("fir:fir_1", CuType.HARDWARE, True),
        ("helper:helper_0", CuType.PS, False),
        *[("decoder", CuType.SOFT, False)] * 2,
    ]
    vadd = image.cus[0]
    assert (vadd.alias, vadd.plugin, vadd.max_capacity) == ("ADD", "libadd.so", 497_664_000)
    assert (vadd.base_address, vadd.connections) == (0x1800000, ((1, 0), (0, 0)))
    assert [vadd.port_of(argument).width_bits for argument in range(3)] == [128, 128, None]


def test_sections_come_in_any_order_and_only_the_ip_layout_is_needed(read):
    assert read(container([(99, b"unknown"), *reversed(SECTIONS.items())])) == read(WHOLE)
    bare = read(container([(IPS, SECTIONS[IPS])]))
    assert (len(bare.cus), bare.banks, bare.clock_hz) == (3, (), None)


def test_the_bitstream_is_not_read(tmp_path):
    with (tmp_path / "large.xclbin").open("wb") as file:
        file.truncate(file.write(container(SECTIONS.items(), 300 << 20)) + (300 << 20))
    tracemalloc.start()
    try:
        assert read_xclbin(file.name).uuid == UUID
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


FAULTS = {
    "is empty": b"",
    "not an xclbin.*ELF": b"\x7fELF" + bytes(999),
    "truncated: it ends within its header": WHOLE[:100],
    f"truncated: it has 900 of its {len(WHOLE)} bytes": WHOLE[:900],
    "claims 4294967295 sections": patched(448, "<I", 2**32 - 1),
    "a section of kind 6 ends at": patched(456 + 32, "<Q", 2**63),
    "2 IP_LAYOUT sections": container([(IPS, SECTIONS[IPS])] * 2),
    "no hardware compute unit": container([(SOFT, SECTIONS[SOFT])]),
    "IP_LAYOUT claims 5 entries": changed(IPS, b"\5" + SECTIONS[IPS][1:]),
    "MEM_TOPOLOGY claims -1 entries": changed(MEMORIES, b"\xff" * 8),
    "CLOCK_FREQ_TOPOLOGY has 1 bytes": changed(CLOCKS, b"\0"),
    "IP 4 to memory 0": changed(CONNECTIONS, connections((0, 4, 0))),
    "IP 2 to memory -1": changed(CONNECTIONS, connections((0, 2, -1))),
    "4000000000 instances": changed(SOFT, soft_kernel(b"decoder", 4_000_000_000)),
    "not valid XML": changed(XML, b"<project>"),
    "DOCTYPE": changed(XML, b'<!DOCTYPE p [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><p>&b;</p>'),
    "dataWidth of vadd is 'wide'": changed(XML, SECTIONS[XML].replace(b"128", b"wide")),
    "KEYVALUE_METADATA is not a JSON object": changed(KEY_VALUES, b"[" * 100_000),
    "key-value of vadd is not": changed(KEY_VALUES, key_value("fast")),
    "maxCapacity of vadd is '4K'": changed(KEY_VALUES, key_value('{"maxCapacity": "4K"}')),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_container_is_refused_with_its_name_and_the_cause(read, cause):
    with pytest.raises(InputError, match=rf"design\.xclbin: .*{cause}"):
        read(FAULTS[cause])


def test_random_damage_gives_a_design_or_an_input_error(read):
    generator, outcomes = random.Random(1), Counter()
    for _ in range(1000):
        data = bytearray(WHOLE)
        for _ in range(generator.randint(1, 4)):
            at, size = generator.randrange(300, len(data)), generator.choice([1, 4, 8])
            data[at : at + size] = generator.choice([generator.randbytes(size), b"\xff" * size])
        try:
            outcomes[bool(read(data).cus)] += 1
        except InputError:
            outcomes[False] += 1
    assert min(outcomes[True], outcomes[False]) > 100


BANKS = [{"tag": f"DDR[{index}]", "sizeKB": 1024} for index in range(3)]


def test_a_description(read):
    cus = [
        {"kernelName": "vadd", "kernelAlias": "ADD", "bank": [0, None, 2], "count": 2},
        {"kernelName": "fir", "instanceName": "left", "bank": 2},
        {"kernelName": "decoder", "cuType": 2},
    ]
    image = read({"uuid": UUID.hex(), "clock": "250 MHz", "banks": BANKS, "cus": cus})
    assert (image.uuid, image.clock_hz) == (UUID, 250e6)
    assert [bank.used for bank in image.banks] == [True, False, True]
    assert [(cu.name, cu.alias, cu.connections) for cu in image.cus] == [
        ("vadd:vadd_1", "ADD", ((0, 0), (2, 2))),
        ("vadd:vadd_2", "ADD", ((0, 0), (2, 2))),
        ("fir:left", "", ((0, 2),)),
        ("decoder", "", ()),
    ]


@pytest.mark.parametrize("written", [497_664_000, 4.97664e8, "497664000"])
def test_a_whole_number_is_read_however_it_is_written(read, written):
    (cu,) = read({"cus": [{"kernelName": "a", "maxCapacity": written}]}).cus
    assert (cu.max_capacity, type(cu.max_capacity)) == (497_664_000, int)


def test_descriptions_without_a_uuid_get_one_from_their_content(read):
    first, again, other = (read({"cus": [{"kernelName": name}]}).uuid for name in "aab")
    assert first == again != other


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"banks": BANKS}, 'no "cus"'),
        ({"cus": [{"kernelName": ""}]}, "kernelName"),
        ({"cus": [{"kernelName": "a", "kernelAlias": "A "}]}, "'A ' has spaces around it"),
        ({"cus": [{"kernelName": "a", "count": 1.5}]}, "expected a whole number"),
        ({"cus": [{"kernelName": "a", "count": 0}]}, "must be at least 1"),
        ({"cus": [{"kernelName": "a"}] * 2}, "more than one CU is named 'a:a_1'"),
        ({"cus": [{"kernelName": "a"}], "banks": BANKS * 2}, "more than one bank"),
        ({"cus": []}, "no hardware compute unit"),
        ({"cus": [{"kernelname": "a"}]}, "Did you mean 'kernelName'"),
        ({"cus": [{"kernelName": "a", "bank": 3}], "banks": BANKS}, "uses bank 3, of 3"),
        ({"cus": [{"kernelName": "a"}], "uuid": "12"}, "32 hexadecimal digits"),
        ({"cus": [{"kernelName": name, "count": 100} for name in "ab"]}, "200 compute units"),
    ],
)
def test_a_bad_description_is_refused(read, document, cause):
    with pytest.raises(InputError, match=rf"design\.xclbin: .*{cause}"):
        read(document)


def test_the_u30s_video_image_has_the_70_published_cus():
    cus = read_xclbin("/opt/xilinx/xcdr/xclbins/transcode.xclbin").cus
    assert [(cu.name, cu.alias, cu.max_capacity) for cu in cus[:5]] == [
        (name, name.partition(":")[0].upper() + "_MPSOC", 3840 * 2160 * 60)
        for name in (
            "scaler:scaler_1",
            "lookahead:lookahead_1",
            "lookahead:lookahead_2",
            "decoder:decoder_1",
            "encoder:encoder_1",
        )
    ]
    assert [cu.name for cu in cus[6:]] == ["kernel_vcu_decoder"] * 32 + ["kernel_vcu_encoder"] * 32
