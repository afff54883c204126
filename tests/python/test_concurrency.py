"""Threads, tasks, signals and forks."""

import asyncio
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import furcate
import pytest
from conftest import LONG, MODEL, wait_for

SCORED = {"context": "the lamp", "choices": [" arrived", " is"]}


def assert_cancelled(engine, count):
    wait_for(lambda: engine._describe()["in_flight"] == 0)
    assert engine._describe()["cancelled"] == count
    assert engine.score(SCORED)["logprobs"]


def test_threads_share_passes_and_keep_their_bits(engine):
    records = [{"prompt": f"lamp {index}", "max_tokens": 200, "ignore_eos": True, "logprobs": 0} for index in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(engine.generate, records))
    shared_passes = engine._describe()["passes"]
    alone = [engine.generate(record) for record in records]
    assert [result["logprobs"] for result in together] == [result["logprobs"] for result in alone]
    assert shared_passes < (engine._describe()["passes"] - shared_passes) * 0.75


@pytest.mark.parametrize(("records", "count"), [(LONG, 1), ([LONG] * 3, 3)])
def test_ctrl_c_cancels(engine, records, count):
    def interrupt():
        wait_for(lambda: engine._describe()["in_flight"] == count)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A notebook keeps the traceback, and with it the calls.
    with pytest.raises(KeyboardInterrupt) as _kept:
        threading.Thread(target=interrupt).start()
        engine.generate(records)
    assert_cancelled(engine, count)


def test_cancelling_a_task_cancels_its_work_while_the_loop_runs_on(engine):
    async def cancel():
        task = asyncio.create_task(engine.agenerate([LONG] * 2))
        assert (await engine.ascore(SCORED))["logprobs"]
        await asyncio.to_thread(wait_for, lambda: engine._describe()["in_flight"] == 2)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert_cancelled(engine, 2)


def test_leaving_a_stream_cancels_it(engine):
    with engine.stream(LONG) as stream:
        next(stream)
    next(engine.stream(LONG))
    assert_cancelled(engine, 2)


def score_anew():
    return furcate.Engine(MODEL).score(SCORED)["logprobs"]


def test_a_fork_gets_a_clear_error_and_a_spawned_process_an_engine(engine):
    stream = engine.stream(LONG)

    def child():
        for call in [lambda: engine.score(SCORED), lambda: engine.score([SCORED]), lambda: next(stream), score_anew]:
            with pytest.raises(furcate.UnsupportedError, match="forked.*spawn"):
                call()

    forked = multiprocessing.get_context("fork").Process(target=child)
    forked.start()
    forked.join()
    assert forked.exitcode == 0
    stream.close()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(score_anew).result() == engine.score(SCORED)["logprobs"]
