"""
Updates a second of each tabular learner on one core, and what a long run adds to the peak memory (Linux).

    python benchmark/tabular_speed.py > benchmark/results/tabular/speed.csv
"""

import argparse
import resource
import statistics
import time
import timeit
from functools import partial

from sb3_composite.tabular import ChainEnv
from sb3_composite.tabular.experiment import COMPARED, chain_data


def peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--horizon", type=int, default=100, help="length of the chain")
    parser.add_argument("--updates", type=float, default=4e7, help="updates in each timed repeat")
    parser.add_argument("--repeats", type=int, default=5, help="repeats, each going on from the last")
    args = parser.parse_args()

    env, data = ChainEnv(args.horizon), chain_data(args.horizon, seed=0)
    print("method,compile_s,median_million_per_cpu_s,slowest,fastest,peak_growth_kib")
    for method in COMPARED:
        learner = method.build(data, env, 0)
        compile_s = timeit.timeit(partial(learner.learn, 1), timer=time.process_time, number=1)
        before = peak_kib()
        times = timeit.repeat(
            partial(learner.learn, args.updates), timer=time.process_time, repeat=args.repeats, number=1
        )
        rates = [args.updates / seconds / 1e6 for seconds in times]
        speeds = ",".join(f"{summarise(rates):.0f}" for summarise in (statistics.median, min, max))
        print(f"{method.name},{compile_s:.1f},{speeds},{peak_kib() - before}")


if __name__ == "__main__":
    main()
