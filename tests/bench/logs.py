"""`fitout logs` of the longest log that the runner keeps."""

import subprocess
import tempfile
import time

from bench.rig import report
from bench.table import Figure, held_to_ratio

BYTES = 64 * 2**20
RUN = "20260101-120000-a1b2c3d4"
TASK = (
    f"TASK [web : Write the sites] {'*' * 51}\n"
    "changed: [i-0123456789abcdef0] => (item={'name': 'café', 'root': '/var/www/cafe', 'port': 80})\n\n"
).encode()
WAYS = {"text": [], "JSON": ["--json"]}
# Text should take about as long as JSON. This much more is left for noise.
MOST_RATIO = 1.25


def measure(rig):
    samples = {way: [] for way in WAYS}
    with rig.stack() as stack:
        log = TASK * -(-BYTES // len(TASK))
        stack.cloud.client("s3").put_object(Bucket=stack.outputs["Bucket"], Key=f"logs/{RUN}.log", Body=log)
        for _ in range(rig.rounds):
            for way, options in WAYS.items():
                samples[way].append(_seconds(stack, ["logs", RUN, *options]))
                report(way, samples[way][-1])
    text, as_json = map(Figure, samples.values())
    return [held_to_ratio("`fitout logs` of 64 MiB", text, "with `--json`", as_json, MOST_RATIO)]


def _seconds(stack, arguments):
    command, env = ["fitout", "--stack", stack.name, *arguments], stack.environment(arguments)
    with tempfile.TemporaryFile() as printed:
        began = time.monotonic()
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=printed, check=True)
        seconds = time.monotonic() - began
        assert printed.tell() >= BYTES, "the log was not printed whole"
    return seconds
