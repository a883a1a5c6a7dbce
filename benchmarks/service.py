"""A shared server under load, under SIGKILL, and between users."""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import main, start_warm_server
from tests import postgres, support
from tests.servers import Server

X, Y = support.load_iris()


def measure_load(_arguments):
    """50 clients submit 200 jobs, watch them all, and poll a status five times a second each."""
    with start_warm_server() as server:
        process, stopped = psutil.Process(server.process.pid), threading.Event()
        tokens, latencies, samples = [server.add_user(f"user{n}") for n in range(10)], [], []

        def run_client(number):
            client = server.create_client(tokens[number % len(tokens)])
            jobs = [client.submit(X, Y, n_trials=3, seed=4 * number + n) for n in range(4)]
            with ThreadPoolExecutor(4) as watchers:
                futures = [watchers.submit(client.job(job.id).wait) for job in jobs]
                while not all(future.done() for future in futures):
                    started = time.perf_counter()
                    jobs[len(latencies) % 4].status()
                    latencies.append(time.perf_counter() - started)
                    time.sleep(0.2)
            statuses = [future.result() for future in futures]
            return sum((status.state, status.trials_done) == ("succeeded", 3) for status in statuses)

        def sample_usage():
            while not stopped.wait(1):
                samples.append((process.memory_info().rss / 1e6, process.num_threads()))

        started = time.time()
        with ThreadPoolExecutor(51) as pool:
            pool.submit(sample_usage)
            try:
                finished_count = sum(pool.map(run_client, range(50)))
            finally:
                stopped.set()
    yield {
        **{"finished": finished_count, "seconds": time.time() - started, "status calls": len(latencies)},
        **{"median ms": 1000 * np.median(latencies), "p99 ms": 1000 * np.quantile(latencies, 0.99)},
        **{"MB at a quarter": samples[len(samples) // 4][0], "MB at the end": samples[-1][0]},
        "max threads": max(threads for _, threads in samples),
    }


def _count_finished_trials(client):
    return sum(job.last_status.trials_done for job in client.jobs())


def measure_crash_recovery(arguments):
    """Before each SIGKILL, one more job is submitted. Half the kills occur during start-up, and half during trials."""
    rng = np.random.default_rng(arguments.first_seed)
    with postgres.run_postgres() as database:
        for name, url in (("SQLite", ""), ("PostgreSQL", database.create_database())):
            with (
                tempfile.TemporaryDirectory() as directory,
                Server(Path(directory), environment={"AQML_DATABASE_URL": url}) as server,
            ):
                job_ids, leaked_process_count, interrupted_count = [], 0, 0
                for seed in range(20):
                    client = server.create_client()
                    job_ids.append(client.submit(X, Y, n_trials=30, seed=seed).id)
                    if seed % 2:
                        trial_count = _count_finished_trials(client)
                        support.wait_until(
                            lambda client=client, count=trial_count: _count_finished_trials(client) > count
                        )
                    time.sleep(rng.uniform(0, 2 if seed % 2 else 10))
                    interrupted_count += any(
                        job.last_status.trials_done and not job.last_status.ended for job in client.jobs()
                    )
                    leaked_process_count += len(server.stop(kill=True))
                    server.start()
                jobs = list(map(server.create_client().job, job_ids))
                exact_count = sum(
                    job.wait().state == "succeeded" and list(job.trials()["trial"]) == list(range(30))
                    for job in jobs
                )
            yield {
                "database": name,
                "jobs": len(jobs),
                "exact": exact_count,
                "kills in mid-search": interrupted_count,
                "leaked processes": leaked_process_count,
            }


def _list_workers(job):
    return set(job.trials().get("worker", ()))


def measure_fair_share(_arguments):
    with start_warm_server() as server:
        other_client = server.create_client(server.add_user("other"))
        for name, table in (
            ("iris", (X, Y)),
            (
                "20,000 × 30",
                (rows := np.random.default_rng(0).normal(size=(20_000, 30)), rows[:, 0] * rows[:, 1]),
            ),
        ):
            long_job = server.create_client().submit(*table, n_trials=10_000)
            support.wait_until(lambda long_job=long_job: len(_list_workers(long_job)) == 2)
            started = time.time()
            job = other_client.submit(X, Y, n_trials=20)
            next(status for status in job.watch() if status.trials_done)
            yield {"running job": name, "seconds to the later job's first trial": time.time() - started}
            job.wait()
            long_job.delete()


def measure_growth(_arguments):
    """Two users' jobs have one CPU each. After one is deleted, the other starts a trial on a second worker."""
    with start_warm_server() as server:
        job = server.create_client().submit(X, Y, n_trials=10_000)
        other_client = server.create_client(server.add_user("other"))
        support.wait_until(lambda: len(_list_workers(job)) == 2)
        for repeat in range(3):
            other_job = other_client.submit(X, Y, n_trials=10_000)
            next(status for status in other_job.watch() if status.trials_done)
            previous_workers, started = _list_workers(job), time.time()
            other_job.delete()
            while not _list_workers(job) - previous_workers:
                time.sleep(1)
            first_start = job.trials().query("worker not in @previous_workers")["started"].min()
            yield {"repeat": repeat, "seconds to a trial on the freed CPU": first_start.timestamp() - started}
        job.delete()


PARTS = (measure_load, measure_crash_recovery, measure_fair_share, measure_growth)

if __name__ == "__main__":
    main(__doc__, PARTS)
