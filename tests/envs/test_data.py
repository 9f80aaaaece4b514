import gzip
from dataclasses import asdict

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from headrace.envs import InputError
from headrace.envs.data import read_data
from headrace.envs.schema import Schema
from headrace.models.archive import pack, unpack

N = 200


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    return pd.DataFrame({"a": rng.normal(size=N).round(2), "b": rng.integers(1000, 9000, N)})


def whole(data, **options):
    return read_data(data, validation=0, test=0, **options)


def units(dataset, part="train"):
    return getattr(dataset, part) * dataset.schema.scale + dataset.schema.shift


def notes(dataset):
    return " ".join(dataset.notes)


def european(frame, path):
    rows = [f"{a};{b:,}".translate(str.maketrans(".,", ",.")) for a, b in frame.itertuples(False)]
    path.write_text("\n".join(["a;b", *rows]))


SAVERS = {
    "plain.csv": lambda f, p: f.to_csv(p, index=False),
    "indexed.tsv": lambda f, p: f.to_csv(p, sep="\t"),
    "bare.data": lambda f, p: f.to_csv(p, index=False, header=False),
    "numbered.csv": lambda f, p: pd.DataFrame(f.to_numpy()).to_csv(p, index=False),
    "elements.csv": lambda f, p: f.to_csv(p, index=False, header=["Na", "Mg"]),
    "european.csv": european,
    "dated.csv": lambda f, p: f.assign(day="01.02.2024", plot="1_2").to_csv(p, index=False),
    "packed.csv.gz": lambda f, p: p.write_bytes(gzip.compress(f.to_csv(index=False).encode())),
    "t[1].parquet": lambda f, p: duckdb.from_df(f.assign(c="x")).write_parquet(str(p)),
    "rows.npy": lambda f, p: np.save(p, f.to_numpy()),
    "rows.npz": lambda f, p: np.savez(p, anything=f.to_numpy()),
}


@pytest.mark.parametrize("name", SAVERS)
def test_data_reads_the_same_however_it_was_saved(frame, tmp_path, name):
    SAVERS[name](frame, tmp_path / name)
    assert read_data(name).digest == read_data(frame.to_numpy()).digest


def test_data_may_be_in_memory(frame):
    rows = frame.to_numpy()
    forms = [frame, rows, rows.tolist(), torch.tensor(rows, requires_grad=True)]
    assert len({read_data(form).digest for form in forms}) == 1
    assert read_data(rows + 1).digest != read_data(rows).digest
    assert read_data(rows[:, 0]).schema.present(np.zeros((3, 1))).shape == (3,)


def test_real_parts_are_scaled_and_read_only(rng):
    x = 1e9 + 3 * rng.normal(size=(4000, 2))
    x[0] = 1e12
    dataset = whole(x)
    assert dataset.schema.scale == pytest.approx(3, rel=0.05)
    assert units(dataset)[1:] == pytest.approx(x[1:], abs=1e-5)
    assert dataset.train.dtype == np.float32
    assert dataset.train.flags.c_contiguous
    assert not dataset.train.flags.writeable


def test_every_treatment_of_a_column_is_reported_and_undone(frame, tmp_path):
    full = frame.assign(id=range(N), label="x", day=pd.Timestamp(2024, 1, 1), c=7, hole=np.nan)
    dataset = whole(full)
    for words in ("text: 'label', 'day'", "empty: 'hole'", "rows: 'id'", "'c' = 7", "'a' (0.01)"):
        assert words in notes(dataset)
    schema = Schema(**unpack(pack(asdict(dataset.schema)), "it"))
    assert schema.labels == ["a", "b"]
    pd.testing.assert_frame_equal(schema.present(units(dataset)), frame.assign(c=7))


def test_rows_to_score_are_matched_by_name_or_position(frame):
    full = frame.assign(label="x", c=7)
    schema, rows = whole(full).schema, frame.to_numpy()
    forms = [full.iloc[:, ::-1], full.rename(columns=str.upper), full.to_numpy()]
    for form in [*forms, full[["a", "b", "c"]].to_numpy()]:
        assert np.array_equal(schema.read(form)[0], rows)
    assert np.array_equal(schema.read(full.iloc[3, ::-1])[0], rows[3:4])
    assert schema.read([1.0, 2, 7])[1].tolist() == [True]
    assert schema.read([[1.0, 2, 7], [1, 2, 8]])[1].tolist() == [True, False]
    for wrong, cause in [
        (frame, "no column 'c'"),
        (rows, "has 2 columns, but the model takes 3"),
        ([[1, np.nan, 7]], "row 1, column 2 is blank"),
    ]:
        with pytest.raises(InputError, match=cause):
            schema.read(wrong)


GRIDS = {
    "integers": (lambda z: (3 * z).round(), 1),
    "fives": (lambda z: 5 * (3 * z).round(), 5),
    "halves off zero": (lambda z: (3 * z).round() + 0.5, 1),
    "quarters": (lambda z: (8 * z).round() / 4, 0.25),
    "rounded sixtieths": (lambda z: ((60 * z).round() / 60).round(3), 1 / 60),
    "float32": (lambda z: (10 + z).round(2).astype("f4"), 0.01),
    "standardised": (lambda z: ((z.round(1) - 0.0371) / 1.0937).astype("f4"), 0.1 / 1.0937),
    "differences": (lambda z: z.round(1) - z[::-1].round(1), 0.1),
    "strays": (lambda z: np.where(np.arange(len(z)) % 30, z.round(1), z), 0.1),
    "fine": (lambda z: (50 * z).round(4), 1e-4),
    "rare counts": (lambda z: 37 * (z == z.max()), 1),
    "continuous": (lambda z: z, 0),
    "tight clusters": (lambda z: 10 * (z > 0) + z / 100, 0),
}


@pytest.mark.parametrize("name", GRIDS)
def test_a_grid_is_found(rng, name):
    make, step = GRIDS[name]
    x = make(rng.normal(size=2000))
    schema = whole(x).schema
    assert schema.step == pytest.approx([step], rel=1e-5)
    back = schema.present((x + rng.uniform(-0.45, 0.45, len(x)) * step)[:, None])
    assert np.isclose(back, x, rtol=0, atol=step / 40).mean() > 0.95


@pytest.mark.parametrize("decimals", [4, 15])
def test_an_atom_gets_noise_and_keeps_its_mass(rng, decimals):
    x = np.where(rng.random(2000) < 0.3, 0, rng.normal(size=2000)).round(decimals)
    dataset = whole(x)
    (step,) = dataset.schema.step
    assert 0.004 < step < 0.06
    assert "around 0" in notes(dataset)
    back = dataset.schema.present((x + rng.uniform(-0.5, 0.5, len(x)) * step)[:, None])
    assert (back[x == 0] == 0).all()
    assert (back == 0).mean() < (x == 0).mean() + 0.02


def test_the_split_spreads_over_sorted_data_and_keeps_copies_together(rng):
    x = np.sort(rng.normal(size=1000))
    dataset = read_data(np.append(x, x[::5]))
    train, validation, test = (set(units(dataset, p).flat) for p in ("train", "validation", "test"))
    assert not train & validation | train & test | validation & test
    assert len(dataset.test) == pytest.approx(120, abs=1)
    assert units(dataset, "test").mean() == pytest.approx(x.mean(), abs=0.15)
    assert "200 of the rows repeat" in notes(dataset)


def test_natural_repeats_reach_every_part(rng):
    dataset = read_data(rng.integers(0, 3, 500), test=0.2)
    assert (len(dataset.test), len(set(dataset.test.flat))) == (100, 3)


def test_held_out_data_may_be_given(frame):
    other = frame[["b", "a"]][:20] + 100.0
    other.loc[3, "a"] = np.nan
    dataset = read_data(frame, validation=0, test=other, skip_blank=True)
    assert np.array_equal(dataset.train, whole(frame).train)
    assert units(dataset, "test") == pytest.approx(other.dropna()[["a", "b"]].to_numpy(), rel=1e-6)
    assert "Dropped 1 " in notes(dataset)


def test_an_archive_may_name_its_parts(rng):
    np.savez("parts.npz", **{k: rng.random((n, 2)) for k, n in [("train", 50), ("valid", 7)]})
    assert [len(read_data("parts.npz", validation=v).validation) for v in (None, 0.2)] == [7, 10]
    np.savez("pair.npz", x=rng.random((50, 2)), y=np.zeros(50))
    assert read_data("pair.npz", key="x").schema.read("pair.npz")[0].shape == (50, 2)
    with pytest.raises(InputError, match="key="):
        read_data("pair.npz")
    np.savez("objects.npz", x=np.array([{}] * 50))
    with pytest.raises(InputError, match="never unpickled"):
        read_data("objects.npz")


def test_binary_data_keeps_its_constant_columns(rng):
    bits = pd.DataFrame(rng.random((N, 3)) < [0.5, 0.5, 0], columns=list("abc"))
    bits.to_csv("bits.csv")
    for form in (bits, bits.to_numpy(), "bits.csv"):
        dataset = whole(form)
        assert (dataset.schema.kind, dataset.train.dtype) == ("binary", np.uint8)
        assert np.array_equal(dataset.train, bits)
    assert whole(bits, binary=False).schema.step.tolist() == [1, 1]


@pytest.mark.parametrize("white", [255, 1])
@pytest.mark.parametrize("layout", ["hw", "hwc", "chw"])
def test_images_come_back_in_their_own_layout_and_range(rng, layout, white):
    pixels = rng.integers(0, 256, (20, 1 if layout == "hw" else 3, 4, 6), dtype=np.uint8)
    given = np.einsum(f"nchw->n{layout}", pixels)
    given = given if white == 255 else given / np.float32(255)
    dataset = whole(given)
    schema = dataset.schema
    assert (schema.kind, schema.shape) == ("pixels", pixels.shape[1:])
    assert np.array_equal(dataset.train, pixels.reshape(20, -1))
    assert np.array_equal(schema.read(given[3])[0], dataset.train[3:4])
    np.testing.assert_array_equal(schema.present(dataset.train + 0.4), given, strict=True)


def test_other_images_are_binary_or_real(rng):
    x = rng.normal(size=(20, 4, 6, 3))
    assert whole(x > 0).schema.kind == "binary"
    dataset = whole(x)
    assert (dataset.schema.kind, dataset.schema.shape) == ("real", (3, 4, 6))
    assert dataset.schema.present(units(dataset)) == pytest.approx(x, abs=1e-5)


def test_a_folder_of_images(rng, tmp_path):
    pixels = rng.integers(0, 256, (10, 4, 6, 3), dtype=np.uint8)
    for i, image in enumerate(pixels):
        (tmp_path / str(i // 5)).mkdir(exist_ok=True)
        Image.fromarray(image).save(f"{i // 5}/{i}.png")
    (tmp_path / "labels.txt").touch()
    dataset = whole(tmp_path)
    assert dataset.digest == whole(pixels).digest
    assert "labels.txt" in notes(dataset)
    Image.new("L", (5, 5)).save("odd.png")
    with pytest.raises(InputError, match=r"odd.png is 5×5 pixels, but .*0.png is 6×4"):
        whole(tmp_path)


@pytest.mark.parametrize(
    ("last", "options", "cause"),
    [
        ("1,,x", {}, "data row 21, column 'b' is blank.*skip_blank=true"),
        ("1,high,x", {}, "data row 21, column 'b': 'high'"),
        ("1,inf,x", {"skip_blank": True}, "data row 21, column 'b': 'inf'"),
        ("1,1e300,x", {"validation": 0, "test": 0}, "row 21, column 'b'.*too far"),
        ("", {"binary": True}, "data row 3, column 'b' is 2.*Binarise.*model="),
        ("", {"columns": ["a", 3]}, "'c' is text"),
        ("", {"columns": ["bb"]}, "Did you mean 'b'"),
        ("", {"validation": 0.5, "test": 0.5}, "leaves 0 to train on"),
        ("", {"test": 5}, "test=5 must be a fraction"),
        ("", {"key": "x"}, "Only .npz"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, last, options, cause):
    rows = "".join(f"{i % 2},{i},x\n" for i in range(20))
    (tmp_path / "t.csv").write_text(f"a,b,c\n{rows}{last}")
    with pytest.raises(InputError, match=cause):
        read_data("t.csv", **options)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("absent.csv", "no file or folder"),
        ([[1, 2], [3]], "differ in length"),
        ([], r"shape \(0,\)"),
        (np.ones((20, 2), complex), "complex"),
        (np.full((20, 2), 3.0), "nothing to learn"),
        (np.array([[1, 2], [3, np.inf]]), "row 2, column 2 is inf"),
    ],
)
def test_bad_data_is_refused_with_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        read_data(given)


def test_the_grids_of_real_tables(data):
    wine = read_data(data / "tables/winequality-red.csv")
    steps = dict(zip(wine.schema.labels, wine.schema.step, strict=True))
    assert [steps[name] for name in ("alcohol", "free sulfur dioxide", "quality")] == [0.1, 1, 1]
    assert "240 of the rows repeat" in notes(wine)
    assert read_data(data / "tables/geyser.csv").schema.step.tolist() == [1 / 60, 1]
    magic = read_data(data / "tables/magic04.data")
    assert (magic.schema.dim, len(magic.test)) == (10, 1902)
    assert "grid" not in notes(magic)


def test_a_common_row_is_in_every_part(rng):
    rows = rng.normal(size=(1000, 3)) * (rng.random((1000, 1)) < 0.85)
    data = read_data(rows)
    for part in (data.train, data.validation, data.test):
        x = data.schema.shift + data.schema.scale * part
        assert (np.abs(x).max(axis=1) < 1e-5).mean() == pytest.approx(0.15, abs=0.1)
