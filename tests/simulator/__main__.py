"""`make simulate SEEDS=N`: play seeded scenarios, and print the trace of the first that breaks an invariant."""

import argparse
import gc
import multiprocessing
import os
import sys
import traceback
from collections import Counter
from functools import partial

from tests.simulator import k3s_scenarios, scenarios


def play(given, seed):
    """Return a scenario's exit codes and the excuses that it used, or the error that it ends with."""
    try:
        world = (k3s_scenarios if given.k3s else scenarios).play(seed, given.largest)
    except Exception as error:
        if given.keep_going:
            return f"seed {seed}: {error!r:.160}"
        again = f"--first {seed} --largest {given.largest}{' --k3s' if given.k3s else ''}"
        trace = "".join(traceback.format_exception(error, limit=-3))
        return f'{trace}seed {seed} fails; again: make simulate SEEDS=1 ARGS="{again}"'
    if given.trace:
        print(*world.lines, sep="\n", flush=True)
    return Counter(run.exit for run in world.runs), set(world.watchdog.excuses)


def main():
    parser = argparse.ArgumentParser(prog="make simulate ARGS=", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--largest", type=int, default=200, help="the most nodes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--k3s", action="store_true", help="change files on the nodes, and not a DaemonSet")
    parser.add_argument("--trace", action="store_true", help="print each trace, also of a scenario that passes")
    parser.add_argument("--keep-going", action="store_true", help="print one line for each failure")
    given = parser.parse_args()
    exits = Counter()
    excuses = Counter()
    failures = 0
    gc.freeze()  # collecting would go through every loaded module again and again
    gc.set_threshold(50_000)
    with multiprocessing.get_context("fork").Pool(min(given.jobs, given.seeds)) as pool:
        for result in pool.imap(partial(play, given), range(given.first, given.first + given.seeds), chunksize=10):
            if not isinstance(result, str):
                exits.update(result[0])
                excuses.update(result[1])
            elif given.keep_going:
                failures += 1
                print(result, flush=True)
            else:
                sys.exit(result)
    print(f"{given.seeds} scenarios, {failures} failed; exit codes: {dict(sorted(exits.items()))}")
    print("INVARIANT  SCENARIOS  EXCUSE")
    for (number, excuse), count in sorted(excuses.items()):
        print(f"{number:<9}  {count:<9}  {excuse}")
    sys.exit(bool(failures))


main()
