"""A table gives a job for each row, and numpy's scalars are the numbers that they stand for."""

import pickle
import subprocess
import sys

import numpy
import pandas
import pytest

from condor_isolate import JobId, WorkerPool
from support.dropin import dropin, shared_pool  # noqa: F401

# ruff: noqa: F811

HELD = {"executable": "/bin/echo", "hold": "true"}
SHOWN = {**HELD, "x": "own", "+Seen": '"$(x)"'}
TABLE = pandas.DataFrame({"mass": [1.5, 2.0], "seed": [1, 2]})


class ForeignTable:
    """Like the tables of dask and modin, it iterates over the names of its columns."""

    columns = ("mass", "seed")

    def __iter__(self):
        return iter(self.columns)


@pytest.fixture(scope="module")
def pool(bindings, condor, worker_python):
    with WorkerPool(bindings=bindings, python=worker_python, workers=1) as pool:
        yield pool


def values(condor, future, name):
    ads = condor.jobs(f"ClusterId == {future.result().cluster()}", [name])
    return [ad.get(name) for ad in ads]


def test_a_table_gives_a_job_for_each_row(pool, condor, tag):
    """Each column keeps its type, and a key takes the table for the same rows as a list."""
    job = {**HELD, "arguments": "$(mass) $(seed)"}
    future = pool.submit(job, itemdata=TABLE, key=tag)
    assert values(condor, future, "Args") == ["1.5 1", "2.0 2"]
    rows = [{"mass": 1.5, "seed": 1}, {"mass": 2.0, "seed": 2}]
    assert pool.submit(job, itemdata=rows, key=tag).result().cluster() == future.result().cluster()


@pytest.mark.parametrize(
    "cells, dtype, expected",
    [
        ([1, None, 3], None, "1 own 3"),
        ([1.0, None, 2.5], None, "1.0 own 2.5"),
        ([1.0, None, 1e20], None, "1.0 own 1e+20"),
        ([1.0, None], "Float64", "1.0 own"),
        ([2**62 + 1, None], "Int64", "4611686018427387905 own"),
        ([0.1, None], "float32", "0.1 own"),
        ([1, None], "category", "1 own"),
        ([True, None], "boolean", "True own"),
        ([True, False], None, "True False"),
        (["a", None], None, "a own"),
        (["a", None, pandas.NA, pandas.NaT, numpy.nan, 1], object, "a own own own own 1"),
    ],
)
def test_cells_keep_their_type_and_a_missing_one_is_a_missing_key(
    pool, condor, cells, dtype, expected
):
    """Its job gets the description's own value."""
    table = pandas.DataFrame({"x": pandas.Series(cells, dtype=dtype), "other": 0.5})
    assert values(condor, pool.submit(SHOWN, itemdata=table), "Seen") == expected.split()


def test_a_named_index_is_a_column(pool, condor):
    """Rows keep their order, also where their labels repeat."""
    table = pandas.DataFrame({"x": ["b", "a", "b"], "y": [1, 2, 3]})
    for indexed in (table.set_index("x"), table.set_index(["x", "y"])):
        assert values(condor, pool.submit(SHOWN, itemdata=indexed), "Seen") == ["b", "a", "b"]


@pytest.mark.parametrize(
    "items", [TABLE.seed, numpy.array([1, 2]), numpy.array(["1", "2"]), {1: 0, 2: 0}.keys()]
)
def test_one_column_is_a_list_of_items(pool, condor, items):
    """Each value is an `$(Item)`."""
    future = pool.submit({**HELD, "arguments": "$(Item)"}, itemdata=items)
    assert values(condor, future, "Args") == ["1", "2"]


def test_a_column_of_short_floats_keeps_its_digits(pool, condor):
    items = pandas.Series([0.1, 0.2], dtype="float32")
    future = pool.submit({**HELD, "arguments": "$(Item)"}, itemdata=items)
    assert values(condor, future, "Args") == ["0.1", "0.2"]


def test_a_table_keeps_the_ids_of_two_schedds_apart():
    here, there = ([JobId(1, proc, schedd=name) for proc in (0, 1)] for name in ("ap1", "ap2"))
    table = pandas.DataFrame({"id": pickle.loads(pickle.dumps(here + there))})

    def schedds(column):
        return [job.schedd for job in column]

    assert schedds(table[table.id.isin(there)].id) == ["ap2", "ap2"]
    assert schedds(table.merge(pandas.DataFrame({"id": there})).id) == ["ap2", "ap2"]
    for column in (table.id.unique(), table.drop_duplicates().id, table.id.astype("category")):
        assert schedds(column) == ["ap1", "ap1", "ap2", "ap2"]
    assert table.id.isin([(1, 0)]).tolist() == [True, False, True, False]
    assert {type(each) for each in (*here[1], here[1][1], here[1].proc)} == {int}
    assert sorted([there[1], here[0]]) == [(1, 0), (1, 1)]


def test_a_row_of_a_table_of_ids_is_not_taken_for_clusters(pool):
    table = pandas.DataFrame({"cluster": [7, 8, 9], "proc": [0, 1, 2]})
    rows = [
        (table.cluster[1], table.proc[1]),
        table.iloc[1],
        table.to_numpy()[1],
        next(table.itertuples()),
        next(table.itertuples(index=False)),
        pandas.DataFrame([(7, 0), (8, 1)]),
    ]
    for row in rows:
        with pytest.raises(ValueError, match=r"pass a (list of )?JobId"):
            pool.query(row)
    assert pool.query(table.cluster + 10**6).result() == []


@pytest.mark.once
@pytest.mark.parametrize(
    "items, error, words",
    [
        (TABLE.iloc[0], TypeError, "one row or a column"),
        (pandas.Series([1, None]), TypeError, "dropna"),
        (TABLE.to_numpy(), TypeError, "as a dict"),
        (TABLE.to_records(), TypeError, "as a dict"),
        (list(TABLE.itertuples()), TypeError, "as a dict"),
        (TABLE.groupby("seed"), TypeError, "dict"),
        (TABLE.to_dict("list"), TypeError, "if its values are columns"),
        (ForeignTable(), TypeError, "list of dicts"),
        ({"a", "b"}, TypeError, "sorted"),
        (bytearray(b"ab"), TypeError, "one bytearray"),
        (numpy.array([1], "timedelta64[ns]"), TypeError, "not timedelta64"),
        (pandas.DataFrame([[1, 2]]), TypeError, "name must be text"),
        (pandas.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "several columns"),
        (TABLE[:0], ValueError, "empty"),
    ],
)
def test_what_would_give_the_wrong_rows_is_refused(pool, items, error, words):
    """The error is raised in the caller, so no job is queued."""
    with pytest.raises(error, match=words):
        pool.submit(HELD, itemdata=items)


def test_numpys_scalars_are_plain_values(pool, condor, tag):
    """They give the job, and the digest for a key, that Python's own values give."""

    def job(whole, real, flag, infinite):
        return {
            **HELD,
            "arguments": [whole, real],
            "environment": {"A": whole},
            "request_cpus": whole,
            "+Flag": flag,
            "+Far": infinite,
        }

    scalars = job(numpy.uint8(2), numpy.float32(0.1), numpy.True_, numpy.float32("inf"))
    future = pool.submit(scalars, key=tag)
    assert values(condor, future, "Arguments") == ["2 0.1"]
    assert values(condor, future, "Environment") == ["A=2"]
    assert values(condor, future, "RequestCpus") == [2]
    assert values(condor, future, "Flag") == [True]
    again = pool.submit(job(2, 0.1, True, float("inf")), key=tag)
    assert again.result().cluster() == future.result().cluster()
    with pytest.raises(ValueError, match="64 bits"):
        pool.submit({**HELD, "+Big": numpy.uint64(2**63)})


@pytest.mark.parametrize("items", [TABLE, {"a", "b"}])
def test_the_drop_in_takes_items_as_the_bindings_do(dropin, condor, tag, items):
    """They read only an iterator. v1 ignores anything else, and v2 refuses it."""
    schedd = dropin.htcondor.Schedd()
    if dropin.v1:
        assert schedd.submit(dropin.job(tag), itemdata=items).num_procs() == 1
    else:
        with pytest.raises(TypeError):
            schedd.submit(dropin.job(tag), itemdata=items)
        assert condor.jobs(f'Tag == "{tag}"') == []


@pytest.mark.any_daemons
def test_neither_pandas_nor_numpy_is_imported():
    """A program that does not use them must not wait for them to load."""
    program = (
        "import sys; from condor_isolate._submit.itemdata import rows_of; rows_of([1, {'a': 2.5}]);"
        "assert not {'numpy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_table_of_descriptions_gives_a_job_for_each_row(pool, condor):
    table = pandas.DataFrame({**HELD, "priority": [3, 4]})
    ids = [future.result() for future in pool.submit_many(table)]
    ads = condor.jobs(f"ClusterId == {ids[0].cluster}", ["JobPrio"])
    assert [ad["JobPrio"] for ad in ads] == [3, 4]


def test_numpy_scalars_as_a_count_a_cluster_and_a_value(pool, condor):
    future = pool.submit(HELD, count=numpy.int64(2))
    cluster = numpy.int64(future.result().cluster())
    pool.edit(cluster, "Flag", numpy.bool_(True)).result()
    assert len(pool.query(cluster).result()) == 2
    assert values(condor, future, "Flag") == [True, True]
