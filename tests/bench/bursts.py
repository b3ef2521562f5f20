"""Time, calls and cost of launches that come at once or alone, from the simulation."""

import itertools
import json
import subprocess

from bench.table import Figure, Row

SIZES = (1, 20, 200, 2000)
LONE_LAUNCHES = 200
MOST_OF_FLOOR = 1.25
SIMULATED = "simulated"


def measure(rig):
    def simulate(*arguments):
        return json.loads(subprocess.check_output([rig.builds.sim, *map(str, arguments)]))

    seeds = range(1, rig.rounds + 1)
    runs = {size: [simulate("burst", size, "--seed", seed) for seed in seeds] for size in (*SIZES, 1000)}
    alone = [simulate("alone", LONE_LAUNCHES, "--seed", seed) for seed in seeds]
    return [
        *(_time(size, runs[size]) for size in SIZES),
        *_calls(runs),
        _dead_time(alone),
        *_costs(runs[1000], alone, simulate("idle")),
    ]


def _time(size, runs):
    seconds, floor = (Figure([run[key] for run in runs], "{:.0f}") for key in ("seconds", "floor_seconds"))
    # A hook that expires is a violation.
    met = not any(run["violations"] for run in runs) and seconds.median <= MOST_OF_FLOOR * floor.median
    what = f"{size:,} at once, last in service"
    return Row(what, seconds, "the floor", floor, f"ratio ≤ {MOST_OF_FLOOR}, none expired", met, SIMULATED)


def _calls(runs):
    """Each size is held to the one below it, since a launch alone makes so many calls that any would pass."""
    counts = {
        "all calls": lambda run: run["all_calls_each"],
        "limited calls accepted": lambda run: run["limited_calls_each"] - run["throttled_calls_each"],
    }
    for what, count in counts.items():
        figures = {size: Figure([count(run) for run in runs[size]], "{:.1f}", "") for size in SIZES}
        for smaller, size in itertools.pairwise(SIZES):
            figure, before = figures[size], figures[smaller]
            title, met = f"{size:,} at once, {what} a launch", figure.median <= before.median
            yield Row(title, figure, f"{smaller:,} at once", before, "no growth", met, SIMULATED)
    for size in SIZES[1:]:
        throttled = Figure([run["throttled_calls_each"] for run in runs[size]], "{:.1f}", "")
        yield Row(f"{size:,} at once, limited calls throttled a launch", throttled, kind=SIMULATED)


def _dead_time(alone):
    seconds = Figure([run["dead_seconds"] for run in alone])
    met = not any(run["violations"] for run in alone) and seconds.median < 1
    return Row(
        "Mean dead time of a lone launch", seconds, target="under 1 s, none expired", met=met, kind=SIMULATED
    )


def _costs(at_once, alone, idle):
    for what, dollars, most in (
        ("Cost of 1,000 launches at once", [run["dollars_for_1000"] for run in at_once], 0.10),
        ("Cost of 1,000 launches, each alone", [run["dollars_for_1000"] for run in alone], 0.12),
        ("Cost of an idle month", [idle["dollars"]], 1),
    ):
        figure = Figure(dollars, "${:.3f}", "")
        yield Row(what, figure, target=f"under ${most:.2f}", met=figure.median < most, kind=SIMULATED)
