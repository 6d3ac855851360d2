"""python -m tests.support.fuzz.run TARGET SECONDS. The corpus and any finding go to .cache/fuzz."""

import sys

import atheris

from tests.support.fuzz.seeds import seeds
from tests.support.needs import REPOSITORY

with atheris.instrument_imports(include=["booter", "tests.support.fuzz.targets"]):
    from tests.support.fuzz.targets import TARGETS

name, seconds = sys.argv[1:]
corpus = REPOSITORY / ".cache/fuzz" / name
corpus.mkdir(parents=True, exist_ok=True)
for index, seed in enumerate(seeds(name)):
    (corpus / f"seed{index}").write_bytes(seed)
flags = [f"-max_total_time={seconds}", "-max_len=4097", "-timeout=5", f"-artifact_prefix={corpus}-"]
atheris.Setup([sys.argv[0], *flags, str(corpus)], TARGETS[name])
atheris.Fuzz()
