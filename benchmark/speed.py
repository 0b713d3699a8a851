"""Time training end to end for our algorithms beside stock TD3 and SBX's, with equal layers, batch and threads.

    python benchmark/speed.py                       # every case; SBX needs: pip install '.[benchmark]'
    python benchmark/speed.py --cases tuned --algos CompositeTD3 CompositeTD3+recorded CrossQ TQC
    python benchmark/speed.py --cases 4x500 2x500 --device cuda --no-sbx
    python benchmark/speed.py --cases tuned --algos CompositeTD3 --profile      # where a step's time goes
    python benchmark/speed.py --cases tuned --interfaces                        # Python, the zoo and compare
    python benchmark/speed.py --memory              # peak memory of a run, and of one ten times as long

Each contestant lives in a process of its own, and they take turns. A figure is the median over the turns.
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import contestants
from contestants import CASES, OPTIONS, OURS, Case
from interfaces import compare_interfaces


def start_process(stack: ExitStack):
    """Returns a function that calls its arguments in a new process."""
    pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    return lambda function, *arguments: pool.submit(function, *arguments).result()


def compare_speed(label: str, case: Case, names: list[str], args: argparse.Namespace) -> None:
    with ExitStack() as stack:
        calls = {name: start_process(stack) for name in names}
        start_seconds = {name: calls[name](contestants.start_model, name, case, args.device) for name in names}
        steps = {
            name: max(int(args.seconds / calls[name](contestants.time_steps, 12 * case.n_envs)), 6 * case.n_envs)
            for name in names
        }
        turns = [{name: calls[name](contestants.time_steps, steps[name]) for name in names} for _ in range(args.turns)]
        memory = {name: calls[name](contestants.get_peak_megabytes) for name in names}
        product_rate = calls["TD3"](contestants.measure_product_rate)
        print(f"\n{label}: a large product runs at {product_rate / 1e9:.0f} GFLOP/s")
        print(f"{'':22}ms/step  x TD3 (quartiles)   x SBX  floor ms  of floor  predict us  start s  peak MB")
        for name in names:
            seconds = statistics.median(turn[name] for turn in turns)
            low, median, high = statistics.quantiles((turn["TD3"] / turn[name] for turn in turns), method="inclusive")
            line = f"{name:22}{seconds * 1e3:7.2f}  {median:5.2f} ({low:5.2f}-{high:5.2f})"
            line += f"{statistics.median(t['SBX'] / t[name] for t in turns):8.2f}" if "SBX" in names else " " * 8
            predict_seconds = calls[name](contestants.time_predict)
            if name in OURS:
                floor = calls[name](contestants.count_flops) * case.gradient_steps / case.n_envs / product_rate
                line += f"{floor * 1e3:10.2f}{floor / seconds:10.0%}"
            else:
                line += " " * 20
            print(f"{line}{predict_seconds * 1e6:12.0f}{start_seconds[name]:9.1f}{memory[name]:9.0f}", flush=True)


def print_profile(label: str, case: Case, name: str, device: str) -> None:
    with ExitStack() as stack:
        call = start_process(stack)
        call(contestants.start_model, name, case, device)
        profile = call(contestants.profile_steps, 2000)
    print(f"\n{label}, {name}: {sum(profile.values()) * 1e3:.2f} ms a step")
    for part, seconds in profile.items():
        print(f"{part:22}{seconds * 1e3:7.2f} ms{seconds / sum(profile.values()):6.0%}")


def print_memory(names: list[str], device: str) -> None:
    case = replace(CASES["2x64"], buffer=5000)
    print(f"{'peak MB after':22}{case.buffer:8}{10 * case.buffer:8} steps, with a buffer of {case.buffer}")
    for name in names:
        with ExitStack() as stack:
            call, peaks = start_process(stack), []
            call(contestants.start_model, name, case, device)
            for steps in (case.buffer, 9 * case.buffer):
                call(contestants.time_steps, steps)
                peaks.append(call(contestants.get_peak_megabytes))
        print(f"{name:22}{peaks[0]:8.0f}{peaks[1]:8.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    algos_help = f"ours, CrossQ or TQC; ours take NAME+OPTION with one of {', '.join(OPTIONS)}"
    parser.add_argument("--algos", nargs="+", default=OURS, help=algos_help)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--no-sbx", action="store_true")
    parser.add_argument("--turns", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    mode = parser.add_mutually_exclusive_group()
    for flag in ("--memory", "--profile", "--interfaces"):
        mode.add_argument(flag, action="store_true")
    args = parser.parse_args()
    if args.memory:
        print_memory(args.algos, args.device)
        return
    for label in args.cases:
        if args.profile:
            for name in args.algos:
                print_profile(label, CASES[label], name, args.device)
        elif args.interfaces:
            compare_interfaces(label, CASES[label])
        else:
            compare_speed(label, CASES[label], ["TD3", *([] if args.no_sbx else ["SBX"]), *args.algos], args)


if __name__ == "__main__":
    main()
