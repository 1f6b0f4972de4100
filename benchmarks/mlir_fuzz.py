"""Damages MLIR files and converts them. Anything but a model or a `flatlite.Error` is a finding.

    python benchmarks/mlir_fuzz.py FOLDER [SECONDS] [SEED]

Each trial may take 10 s of CPU time and 2 GB of memory (on POSIX only). Findings are saved in
FOLDER/findings.
"""

import random
import re
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import flatlite

TRIAL_SECONDS, MEMORY_BYTES = 10, 2 << 30
NUMBERS = [
    b"0",
    b"1",
    b"2",
    b"3",
    b"-1",
    b"-7",
    b"1.5",
    b"1e99",
    b"65536",
    b"2147483647",
    b"9" * 18,
]
MARKS = [*(bytes([mark]) for mark in b'()[]{}<>,:=?*"%#@!^\\\n\0\xff'), b"->", b"//", b"// -----\n"]


class TooSlow(BaseException):
    pass


def kind_of(token):
    return (
        re.sub(rb"\d+", b"0", token) if token[:1].isdigit() else token[:1] + b"." * (b"." in token)
    )


def damaged(rng, text, vocabulary):
    """Mostly a token for another of its kind, so that many trials get past the parser."""
    tokens = re.findall(rb"\d+|[%@#!]?[A-Za-z_][\w.]*|%\d+|\s+|.", text, re.DOTALL)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.choice([i for i, token in enumerate(tokens) if token.strip()] or [0])
        token, draw = tokens[at], rng.random()
        if draw < 0.3:  # everywhere, so that types stay consistent
            new = rng.choice(
                NUMBERS if token[:1].isdigit() else vocabulary.get(kind_of(token), MARKS)
            )
            tokens = [new if each == token else each for each in tokens]
        elif draw < 0.6:
            numbers = [i for i, each in enumerate(tokens) if each.isdigit()]
            tokens[rng.choice(numbers or [at])] = rng.choice(NUMBERS)
        elif draw < 0.8:
            tokens[at] = rng.choice(vocabulary.get(kind_of(token), MARKS))
        elif draw < 0.9:
            tokens[at] = rng.choice([*MARKS, b"", token * 2, token * 999])
        else:
            end = at + rng.randrange(12)
            tokens[at:end] = tokens[at:end] * rng.choice([0, 2]) or [b" "]
    return b"".join(tokens)


def stop(*_):
    raise TooSlow


def outcome_of(path):
    signal.setitimer(signal.ITIMER_PROF, TRIAL_SECONDS)
    try:
        flatlite.convert(path, check=False)
    except flatlite.Error:
        return "refused"
    except (Exception, TooSlow) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if "flatlite" in f.filename]
        last = next(frame for frame in reversed(frames) if frame.name != "stop")
        return f"{type(error).__name__}-{Path(last.filename).stem}-{last.name}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "converted"


def main(folder, seconds="60", seed="0"):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, stop)
    texts = [path.read_bytes() for path in sorted(Path(folder).glob("*.mlir"))]
    vocabulary = {}
    for token in sorted({t for text in texts for t in re.findall(rb"[%@#!]?[\w.]{1,40}", text)}):
        vocabulary.setdefault(kind_of(token), []).append(token)
    (findings := Path(folder, "findings")).mkdir(exist_ok=True)
    rng, outcomes, trial = random.Random(seed), Counter(), findings / "trial.mlir"
    while time.process_time() < float(seconds):
        trial.write_bytes(damaged(rng, rng.choice(texts), vocabulary))
        outcomes[outcome := outcome_of(trial)] += 1
        if outcome not in ("refused", "converted"):
            trial.replace(findings / f"{outcome}.mlir")
    print(
        f"{outcomes.total()} trials", *(f"{n:8} {name}" for name, n in outcomes.items()), sep="\n"
    )
    return len(outcomes.keys() - {"refused", "converted"})


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
