import gzip
import zipfile

import numpy as np
import pytest
from problems import log_rewards

from headrace.envs import InputError, Sequences, StateSpace, table
from headrace.workflows.config import read_config
from headrace.workflows.kinds import parse

CLEAN = "seq,score\nAC,1.5\nNA,2\nCC,0\n"
SAVED_AS = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": "seq;score\nAC;1,5\nNA;2\nCC;0\n",
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank rows": "\nseq,score\n\nAC,1.5\n,\nNA,2\nCC,0\n\n",
    "title": "Screen 4: second plate\n\n" + CLEAN,
    "padded title": "Screen 4,\n" + CLEAN,
    "letter case": "SEQ,Score\nac,1.5\nNA,2\ncc,0\n",
    "spaces and quotes": '"seq", score\n"AC", 1.5\nNA ,2\nCC,0',
    "index column": ",seq,score\n0,AC,1.5\n1,NA,2\n2,CC,0\n",
    "agreeing duplicate": CLEAN + "AC,1.50\n",
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="scores[1].csv", **settings):
        data = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return Sequences(table=name, **settings)

    return read


def rewards(env, strings):
    return np.exp(log_rewards(env, env.to_states(strings))).tolist()


@pytest.mark.parametrize("columns", [{}, {"key": "seq", "score": "score"}])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form, columns):
    env = read(SAVED_AS[form], **columns)
    assert (env.alphabet, env.length) == ("ACN", 2)
    assert rewards(env, ["AC", "NA", "CC", "AA"]) == pytest.approx([1.5, 2, 0, 0])
    assert env.fingerprint() == read(CLEAN).fingerprint()


def test_a_table_may_be_gzipped_or_lack_a_header(read):
    assert read(CLEAN, "t.csv.gz").fingerprint() == read(CLEAN.partition("\n")[2]).fingerprint()


@pytest.mark.parametrize("cells", [("1,200.5", "2,000"), ("1.200,5", "2.000"), ("1200,5", "2E3")])
def test_a_column_shows_which_mark_is_its_decimal_point(read, cells):
    assert rewards(read("s;y\nA;{}\nB;{}\n".format(*cells)), ["A", "B"]) == pytest.approx(
        [1200.5, 2000]
    )


def test_a_title_that_could_be_the_header_is_told_apart_by_column_names(read):
    named = read("Screen 4, second plate\n" + CLEAN, key="seq", score="score")
    assert named.fingerprint() == read(CLEAN).fingerprint()


def test_digits_stay_text(read):
    assert rewards(read("bits,y\n0011,3\n1000,4\n"), ["0011", "1000"]) == pytest.approx([3, 4])


def test_several_key_columns_share_their_score(read):
    text = "s,s,other,y\nAA,CC,AC,2\n"
    assert rewards(read(text, key="s", score="y"), ["AA", "CC", "AC"]) == pytest.approx([2, 2, 0])
    assert rewards(read(text, key=[1, "other"], score=4), ["AA", "CC", "AC"]) == pytest.approx(
        [2, 0, 2]
    )


@pytest.mark.parametrize(
    ("scale", "expected"),
    [("minmax", [0, 0.5, 1]), ("clip", [0, 1, 3]), ("exp", np.exp([-1, 1, 3]))],
)
def test_scaling(read, scale, expected):
    assert rewards(read("s,y\nA,-1\nB,1\nC,3\n", scale=scale), ["A", "B", "C"]) == pytest.approx(
        expected
    )


def test_blank_scores_can_count_as_not_measured(read):
    assert rewards(
        read("s,y\nA,\nB,NA\nC,3\n", alphabet="ABC", skip_blank=True), ["A", "C"]
    ) == pytest.approx([0, 3])


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        (CLEAN, {"score": "scor"}, "no column 'scor'. Did you mean 'score'"),
        (CLEAN + "ACC,1\n", {}, "data row 4.*'ACC' has length 3, not 2"),
        (CLEAN, {"alphabet": "AC"}, "data row 2.*'N'"),
        (CLEAN + "ac,7\n", {}, "data row 4.*scores 7 here but 1.5 in data row 1"),
        (CLEAN + "AA,-1\n", {}, "'AA' scores -1.*scale=minmax"),
        (CLEAN + "AA,\n", {}, "data row 4.*no score"),
        (CLEAN + "AA,high\n", {}, "'high' is not a finite number"),
        (CLEAN + "AA,inf\n", {}, "'inf' is not a finite number"),
        (CLEAN + "AA,1,5\n", {}, "data row 4, has more cells"),
        (CLEAN + "CC,0\n" * 30_000 + "AA,1,5\n", {}, "more cells|Expected Number of Columns"),
        ("s,y\nAA,oops\nAC,1\n", {}, "either.*could be the header"),
        ("s,y\nAA,NA\nAC,1\n", {}, "data row 1.*no score"),
        ("AA,1\nAC,oops\nCC,2\n", {}, "data row 2.*'oops'"),
        (CLEAN + "Aa,1\n", {}, "mixes cases"),
        ("s;y\nAA;1,234\nAC;2\n", {}, "decimals or thousands"),
        ("s,y,z\nAA,1,2\n", {}, "set env.score=.*'y'.*'z'"),
        ("s,y\n0011,1\n0101,1\n11,2\n", {}, "leading zeros"),
        ("s,y\nAC,0\n", {}, "every score is 0"),
        ("s y\nAC 1\n", {}, "separated by"),
        ("s,y\n", {"key": "s"}, "no rows"),
        ("", {}, "no rows"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_table_is_refused_with_its_cause(read, text, settings, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **settings)


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 100), ("MAX_ROWS", 100)])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, limit, value):
    monkeypatch.setattr(table, limit, value)
    with pytest.raises(InputError, match="over the limit"):
        read(CLEAN + "AC,1.5\n" * 200)


def exact_log_z_and_mean(preset, path):
    env = parse(read_config(preset, [f"env.table={path}"]))[0].env
    space = StateSpace.of(env)
    r = np.exp(log_rewards(env, space.states[space.terminal]))
    return np.log(r.sum()), (r**2).sum() / r.sum()


def test_six6_has_its_known_log_z(data):
    log_z, _ = exact_log_z_and_mean("tfbind8", data / "tfbind8/SIX6_REF_R1_8mers.txt")
    assert log_z == pytest.approx(11.4621, abs=1e-4)


def test_gb1_has_its_known_log_z_and_mean_reward(data):
    with zipfile.ZipFile(data / "gb1/four_mutations_full_data.csv.zip") as archive:
        path = archive.extract("four_mutations_full_data.csv")
    assert exact_log_z_and_mean("gb1", path) == pytest.approx((9.3947, 2.022), abs=5e-4)
