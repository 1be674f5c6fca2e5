"""Other processes give the same results, even if one of them is killed on the way."""

import contextlib
import logging
import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import emberjit as ej

ROWS = 20_000
TABLE = pd.DataFrame({"x": np.arange(ROWS), "name": [f"customer {row}" for row in range(ROWS)], "unused": 0.5})
PROGRAMS = [
    "function f(x, name) if x == 12345 then visit() end return {draw = math.random(), name = name:upper()} end",
    "function f(x) return x % 1000 == 7 and error({x}) or 100 // (x % 9) end",
    "function f(",
    "function f(x) return x * 0.5 end",
]


class Visit:
    """Kills the worker that first calls it, once it is armed by a file."""

    def __init__(self, trigger):
        self.trigger, self.home = trigger, os.getpid()

    def __call__(self):
        if os.getpid() != self.home and self.trigger.exists():
            self.trigger.unlink()
            os.kill(os.getpid(), signal.SIGKILL)


def outcome(visit, executor=None):
    result = ej.batch(
        PROGRAMS, TABLE, function="f", on_error="collect", seed=3, inputs={"visit": visit}, executor=executor
    )
    errors = [str(result.error(*cell)) for cell in [(1, 9), (1, 19_007), (2, 5)]]
    return result.tolist(), result.fuel.tolist(), result.status.tolist(), errors, result.paths


def test_a_process_pool(tmp_path):
    visit = Visit(tmp_path / "armed")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert outcome(visit, pool) == (expected := outcome(visit))
        with pytest.raises(ej.ScriptError, match="row 15000"):
            ej.batch("assert(x < 15000)", TABLE, executor=pool)
        records = ej.batch([f"return {{n = x + {n}}}" for n in range(100)], {"x": [0, 100]}, executor=pool)
        assert records.columns["n"].tolist() == [[n, n + 100] for n in range(100)]
        visit.trigger.touch()
        with pytest.warns(RuntimeWarning, match="goes on in this process"):
            assert outcome(visit, pool) == expected
    assert not visit.trigger.exists()


@contextlib.contextmanager
def dask_client(folder, workers):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
    # Even with no dashboard the scheduler serves HTTP, by default on a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=workers, threads_per_worker=1, scheduler_kwargs=scheduler, **local
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_dask_cluster(tmp_path):
    visit = Visit(tmp_path / "armed")
    visit.trigger.touch()
    with dask_client(tmp_path, 2) as client:
        assert outcome(visit, client.get_executor()) == outcome(visit)
        assert not visit.trigger.exists()
        visit.trigger.touch()
        check_a_rule_over_partitions(visit)
    assert not visit.trigger.exists()


def check_a_rule_over_partitions(visit):
    """It shares the cluster of the test above, since one takes seconds to start."""
    import dask.dataframe

    source = "function f(x) if x == 12345 then visit() end return x + math.random() end"
    rule = ej.prepare(source, function="f", returns=float, inputs={"visit": visit})
    table = dask.dataframe.from_pandas(TABLE, npartitions=6)
    found = table.map_partitions(lambda part: rule(part, first_row=part.index[0]).to_pandas(), meta={"value": float})
    assert found.compute().equals(rule(TABLE).to_pandas())


class Reading:
    """Pickles the same every time, whatever its file holds."""

    def __init__(self, file):
        self.file = file

    def __call__(self):
        return int(self.file.read_text())


def test_dask_runs_every_batch_anew_and_quietly(tmp_path, caplog, capfd):
    data, inputs = {"x": np.arange(8)}, {"read": Reading(tmp_path / "number")}
    with dask_client(tmp_path, 1) as client:
        executor = client.get_executor()
        for number in range(8):
            (tmp_path / "number").write_text(str(number))
            source = "assert(read() % 2 == 1) return read()"
            if number % 2:
                assert ej.batch(source, data, inputs=inputs, executor=executor).tolist() == [number] * 8
            else:
                with pytest.raises(ej.ScriptError, match="row 0"):
                    ej.batch(source, data, inputs=inputs, executor=executor)
            assert ej.score("return read()", data, [0] * 8, inputs=inputs, executor=executor, loss="mae") == number
        with pytest.raises(ej.StateError, match="deferred"):
            ej.batch("ask()", data, inputs={"ask": ej.deferred(abs)}, executor=executor)
        with pytest.raises(ej.LimitExceeded, match="seconds"):
            ej.batch("while x do end", data, limits=ej.Limits(fuel=None, seconds=0.2), executor=executor)
        assert ej.batch("return x", data, executor=executor).tolist() == [*range(8)]
        assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
        assert "ERROR" not in capfd.readouterr().err


def test_no_two_tasks_are_equal():
    tokenize, keys = pytest.importorskip("dask.base").tokenize, []

    class Recording(ThreadPoolExecutor):
        def submit(self, *task):
            keys.append(tokenize(*task))
            return super().submit(*task)

    with Recording(1) as pool:
        for _ in range(2):
            ej.batch("return x", {"x": [1, 1]}, executor=pool)
            ej.score("return x", {"x": [1]}, [1], executor=pool)
    assert len(set(keys)) == len(keys) == 6


def test_each_task_carries_only_its_slice():
    sizes = []

    class Weighing(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            sizes.append(len(pickle.dumps(arguments)))
            return super().submit(function, *pickle.loads(pickle.dumps(arguments)))

    with Weighing(1) as pool:
        assert ej.batch("return name", TABLE, executor=pool).tolist() == TABLE["name"].tolist()
    column_size = sum(map(len, TABLE["name"])) + 8 * ROWS  # The text and its offsets.
    assert len(sizes) > 8 and sum(sizes) < 1.5 * column_size


def test_seconds_bound_an_executor():
    with ThreadPoolExecutor(1) as pool:
        limits = ej.Limits(fuel=None, seconds=0.2)
        result = ej.batch("while x do end", TABLE, executor=pool, limits=limits, on_error="collect")
    assert set(result.status) == {"seconds"}


def test_a_task_words_the_limit_that_the_caller_set():
    with ThreadPoolExecutor(1) as pool, pytest.raises(ej.LimitExceeded, match=r"seconds limit of 0\.2 s"):
        ej.score("while x do end", {"x": [1]}, [1], executor=pool, limits=ej.Limits(fuel=None, seconds=0.2))
