"""Timing on a noisy machine, and peak memory."""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def interleaved(jobs, rounds, clock=time.perf_counter):
    """Each job's median seconds. They take turns, so that noise meets them all alike.

    Each turn starts with an untimed call, so that no job is timed on the heap and caches that another left.
    """
    seconds = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()
            began = clock()
            job()
            seconds[name].append(clock() - began)
    return {name: statistics.median(times) for name, times in seconds.items()}


def peak_gb():
    # On Linux, getrusage would start a new process at its parent's peak.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def in_new_process(function, *arguments):
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
