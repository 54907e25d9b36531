"""Makes hostile graphs out of sound ones. Run as a script, it parses them with capped memory and CPU time.

python tests/models/hostile.py SOUND.json COUNT   prints the changed graphs that were accepted
"""

import json
import random
import resource
import sys
from pathlib import Path

from trainer.base.errors import InputError
from trainer.models.graph import Graph

MEMORY_CAP, CPU_SECONDS_CAP = 2**29, 60
NUMBERS = [-(2**63), -2, -1, 0, 1, 2, 3, 5, 2**13, 2**16, 2**26, 2**31, 2**64, 10**400, 1e308, 0.5, float("nan")]
TEXTS = [
    "",
    "__class__",
    "a.__init__",
    "forward",
    "training",
    "a.weight",
    "class",
    "os.system('id')",
    "a\nb",
    "x" * 9999,
]
ANYTHING = [*NUMBERS, *TEXTS, None, True, [], {}, [[]], [0] * 2000, {"op": "pick"}]


def places(tree):
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(child, dict | list):
            yield from places(child)


def mutated(sound, rng):
    graph, donor = (json.loads(rng.choice(sound)) for _ in range(2))
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        parent, key = rng.choice(list(places(graph)))
        old, choice = parent[key], rng.random()
        if choice < 0.1:
            del parent[key]
        elif choice < 0.2:
            parent[key] = json.loads(json.dumps(rng.choice(ANYTHING)))
        elif isinstance(old, bool):
            parent[key] = not old
        elif isinstance(old, int | float):
            parent[key] = rng.choice(NUMBERS) if choice < 0.5 else rng.choice([old - 1, old + 1, old * 2, 1])
        elif isinstance(old, dict):
            parent[key] = rng.choice(donor["nodes"]) | {"inputs": old.get("inputs", [])}
        elif isinstance(old, list):
            parent[key] = rng.choice([old[::-1], old * 2, old[1:]])
        else:
            parent[key] = rng.choice(
                [tree[k] for tree, k in places(donor) if k == key and isinstance(tree[k], str)] + TEXTS
            )
    raw = json.dumps(graph).encode()
    return raw[: rng.randrange(len(raw))] if rng.random() < 0.01 else raw


def bombs():
    """Few bytes that ask for much, and many bytes that ask the parser for much."""
    last = {"op": "linear", "name": "last", "features": 1}

    def graph(shape, *nodes, **more):
        chain = [{"inputs": [index]} | node for index, node in enumerate([*nodes, last])]
        return json.dumps({"input": [shape, "float32"], "nodes": chain} | more).encode()

    wide, relu = {"op": "linear", "name": "wide", "features": 2**13}, {"op": "unary", "function": "relu"}
    window = {"stride": [1, 1], "padding": [0, 0], "kernel": [512, 512]}
    yield graph([2**14], wide)
    yield graph([2**26] * 5)
    yield graph([1], loose={"unused": [[2**26] * 6, "float32"]})
    yield graph([1], loose={f"t{n}": [[1], "float32"] for n in range(50_000)})
    yield graph([1], *[{"op": "concat", "axis": 1, "inputs": [n, n]} for n in range(60)])
    yield graph([1], *[{"op": "concat", "axis": 1, "inputs": [0] * 1024}] * 1000)
    yield graph([1, 1], {"op": "expand", "shape": [-1, 2**26, 2**26]})
    yield graph([1], {"op": "pad", "widths": [2**26, 2**26]})
    yield graph([2**13], *[wide] * 200)
    yield graph([1, 1024, 1024], {"op": "pool", "function": "max", **window})
    yield graph([1, 1024, 1024], {"op": "conv", "name": "c", "channels": 1, "dilation": [1, 1], **window})
    yield graph([2**20, 1], {"op": "recurrent", "name": "r", "cell": "lstm", "hidden": 1, "batch_first": True})
    yield graph([1], *[relu] * 50_000)
    yield b"[" * 10**6
    yield b'{"input": [[' + b"9" * 10**6 + b'], "float32"]}'


def refused(raw):
    try:
        Graph.parse(raw, "graph")
    except InputError as error:
        assert "\n" not in str(error) and len(str(error)) < 1000, str(error)
        return True
    return False


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS_CAP, CPU_SECONDS_CAP))
    for bomb in bombs():
        assert refused(bomb), bomb[:200]
    sound, rng = json.loads(Path(sys.argv[1]).read_text()), random.Random(0)
    known = [json.loads(text) for text in sound]
    for _ in range(int(sys.argv[2])):
        if not refused(raw := mutated(sound, rng)) and json.loads(raw) not in known:
            print(raw.decode())
    assert not {"torch", "numpy"} & sys.modules.keys()
