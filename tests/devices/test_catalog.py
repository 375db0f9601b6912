import pytest

from cyclebed import InputError
from cyclebed.devices import catalog


@pytest.mark.parametrize("name", catalog.names())
def test_every_figure_has_an_origin_and_a_source(name):
    spec = catalog.load(name)
    for key, figure in spec.figures.items():
        if key.startswith("servers.") and figure == spec.figures.get(
            f"servers.ideal.{key.split('.')[-1]}"
        ):
            continue  # a choice that defines the ideal server, and no fact about anything
        assert figure.origin in ("published", "fitted", "assumed"), key
        assert figure.source, key
        if figure.origin != "assumed":
            assert figure.source.split()[0].strip(",:") in spec.sources, key


@pytest.mark.parametrize(
    ("name", "cores", "tflops", "hbm_gib", "dma_gb_s"),
    [
        ("inf2.xlarge", 2, 92, 32, 272),
        ("inf2.24xlarge", 12, 92, 192, 272),
        ("trn1n.32xlarge", 32, 92, 512, 272),
        ("trn2.48xlarge", 128, 79, 1536, 368),
        ("trn3-ultraserver-gen2", 1152, 79, 20736, 528),
    ],
)
def test_figures_multiply_out_to_the_published_totals(name, cores, tflops, hbm_gib, dma_gb_s):
    spec = catalog.load(name)
    assert spec["chips"] * spec["chip.cores"] == cores
    assert round(2 * spec["core.partitions"] ** 2 * spec["tensor.clock"] / 1e12) == tflops
    assert spec["chips"] * spec["hbm.capacity"] == hbm_gib * 2**30
    assert spec["dma.engines"] * spec["dma.engine_bandwidth"] == dma_gb_s * 1e9


@pytest.mark.parametrize("name", ["inf2.xlarge", "trainium3"])
def test_a_printed_machine_reads_back_the_same(name, tmp_path):
    original = catalog.load(name)
    (tmp_path / "copy.toml").write_text(catalog.dump(original), encoding="utf-16")
    assert catalog.load(tmp_path / "copy.toml").figures == original.figures


def test_files_extend_each_other_and_overrides_win(tmp_path):
    (tmp_path / "base.toml").write_text(
        'extends = "INF2.xlarge"\nchips = 2\ntensor.clock = "1 GHz"'
    )
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\n[tensor]\nclock = "2 GHz"')
    spec = catalog.load(tmp_path / "mine.toml", {"cpu": {"cores": 7}})
    assert [spec[key] for key in ("chips", "tensor.clock", "cpu.cores")] == [2, 2e9, 7]
    assert (spec.figures["chips"].origin, spec.figures["hbm.stacks"].origin) == (
        "user",
        "published",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "inf2.xlrge"', "Did you mean 'inf2.xlarge'"),
        ('extend = "inf2.xlarge"', "as in extends ="),
        ('extends = "mine.toml"', "extends itself"),
        ('family = "neuron"', "figures are missing: chip.architecture"),
        ('extends = "inf2.xlarge"\nformat = 2', "format = 2 is unknown"),
        ('extends = "inf2.xlarge"\nhbm.bandwith = "1 TB/s"', "Did you mean 'hbm.bandwidth'"),
        (
            'extends = "inf2.xlarge"\nhbm.bandwidth = 900',
            r"mine\.toml, line 2: hbm\.bandwidth: 900 has no unit",
        ),
        (
            'extends = "inf2.xlarge"\ntensor.clock = "0 GHz"\nchips = 1.5',
            r"(?s)whole number.*more than 0|more than 0.*whole",
        ),
        ('extends = "inf2.xlarge"\nlnc = 2', "lnc can be at most 1"),
    ],
)
def test_faults_in_a_machine_file_are_named(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        catalog.load(tmp_path / "mine.toml")
