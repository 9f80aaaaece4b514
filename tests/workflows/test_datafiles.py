import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from headrace.envs.data import read_data
from headrace.workflows.datafiles import write_samples, write_scores
from headrace.workflows.rows import write_rows


def sample(schema, *chunks):
    with Path("samples.csv").open("w") as file:
        write_samples(file, schema, chunks)
    return Path("samples.csv")


def score(schema, path):
    file = io.StringIO()
    write_scores(file, schema, path, lambda x, possible: np.where(possible, -x[:, 0], -np.inf))
    return list(csv.reader(io.StringIO(file.getvalue())))


@pytest.fixture
def schema():
    x = np.random.default_rng(0).normal(size=(2, 100))
    columns = {"=a": x[0].round(1), "b, c": (9 * x[1]).round(), "k": 2.5}
    return read_data(pd.DataFrame(columns)).schema


def test_samples_are_clean_and_read_back(schema):
    path = sample(schema, np.array([[-0.304, 2.2]]), np.array([[-0.01, -7.4]]))
    assert path.read_text() == '\'=a,"b, c",k\n-0.3,2,2.5\n0.0,-7,2.5\n'
    assert schema.read(path)[0].tolist() == [[-0.3, 2], [0, -7]]


def test_scores_follow_the_rows_as_they_were_written(schema):
    Path("new.csv").write_text("id;k;b, c;=a;log_prob\n007;2.5;1;-2;0\n=1+1;3;1;4;0\n;2.5;1;1;0\n")
    assert score(schema, Path("new.csv")) == [
        ["id", "k", "b, c", "'=a", "log_prob"],
        ["007", "2.5", "1", "-2", "2.0"],
        ["'=1+1", "3", "1", "4", "-inf"],
        ["", "2.5", "1", "1", "-1.0"],
    ]


@pytest.mark.parametrize("white", [255, 1])
def test_images_are_written_as_flat_rows_that_read_back(white):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 4, 5, 3))
    dataset = read_data(pixels * white / 255)
    path = sample(dataset.schema, dataset.test)
    assert np.array_equal(dataset.schema.read(path)[0], dataset.test)
    header, *rows = score(dataset.schema, path)
    assert header == [*(f"x{i}" for i in range(60)), "log_prob"]
    assert [-float(row[-1]) for row in rows] == dataset.test[:, 0].tolist()


def test_a_folder_is_scored_by_file_name(tmp_path):
    schema = read_data(np.random.default_rng(0).integers(0, 256, (20, 4, 4))).schema
    for name, level in (("-b.png", 9), ("a.png", 3)):
        Image.new("L", (4, 4), level).save(name)
    assert score(schema, tmp_path) == [["file", "log_prob"], ["'-b.png", "-9.0"], ["a.png", "-3.0"]]


def test_an_array_is_scored_under_the_names_of_its_columns(schema):
    np.save("new.npy", [[1, 2, 2.5]])
    assert score(schema, Path("new.npy")) == [
        ["'=a", "b, c", "k", "log_prob"],
        ["1.0", "2.0", "2.5", "-1.0"],
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_numbers_have_the_fewest_digits_that_read_back(dtype):
    rows = np.array([[0.1, -3, 1e-7] if dtype == np.int8 else [0.1, -np.inf, np.nan]]).astype(dtype)
    write_rows(file := io.StringIO(), "abc", rows)
    assert file.getvalue() == f"a,b,c\n{','.join(rows[0].astype(str))}\n"
