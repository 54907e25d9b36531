"""Hostile versions of a JSON document, and a process with caps in which to parse them."""

import json
import multiprocessing
import resource

import psutil

from marketplace.cli.processes import prepare_processes
from marketplace.protocol.messages import MAX_VALUES, Manifest, Report, VoterFiles, proposal_of
from trainer.base.errors import InputError
from trainer.higas.rule import CompanyDetails
from trainer.task.update import Update

MORE_MEMORY = 2**29  # bytes, on top of the loaded program
SECONDS = 20  # of processor time, for a whole batch
ODD = [
    None,
    True,
    -1,
    0,
    2**31,
    2**64,
    10**400,
    1e308,
    1e-320,
    float("nan"),
    float("inf"),
    "",
    "0",
    "zz",
    "\0",
    "\ud800",
]
ODD += ["\x1b[2J\n", "9" * 5000, [], {}, [[]] * 50, {"": None}, {"\n": 1}, {"1000": 1}, [2**40] * 4]


def mutated(document, rng):
    """One to three values replaced, dropped, doubled or swapped, and now and then a cut or a changed byte."""
    root = [json.loads(document)]
    for _ in range(rng.randint(1, 3)):
        places = list(_places(root))
        (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
        match rng.randrange(6):
            case 0 if parent is not root:
                del parent[key]
            case 1 if isinstance(parent[key], list):
                parent[key] = parent[key] * 2
            case 2:
                parent[key] = json.loads(json.dumps(other[other_key]))
            case _:
                parent[key] = json.loads(json.dumps(rng.choice(ODD)))
    raw = bytearray(json.dumps(root[0]).encode())
    if rng.random() < 0.1:
        raw[rng.randrange(len(raw))] = rng.randrange(256)
    return bytes(raw[: rng.randrange(len(raw))] if rng.random() < 0.05 else raw)


def floods(document, limit, containers, rng):
    """Files as long as `limit` allows, and the document with as many faults as it may hold in one container."""

    def keys(count):
        return b"{" + b",".join(b'"%d":{}' % number for number in range(count)) + b"}"

    yield from (unit * (limit // len(unit)) for unit in (b"[", b'{"version":', b"9", b'"', b'"\\', b'\\"', b'"",'))
    yield keys(limit // 12)
    root, mark, count = [json.loads(document)], "the flood goes here", MAX_VALUES // 2 - 500
    places = [(parent, key) for parent, key in _places(root) if isinstance(parent[key], list | dict)]
    for parent, key in rng.sample(places, min(containers, len(places))):
        kept, parent[key] = parent[key], mark
        frame, parent[key] = json.dumps(root[0]).encode(), kept
        flood = keys(count) if isinstance(kept, dict) else b"[" + b"{}," * count + b"{}]"
        yield frame.replace(json.dumps(mark).encode(), flood)


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], list | dict):
            yield from _places(node[key])


def read_manifest(raw, _):
    spec = Manifest.parse(raw, "the manifest").spec
    return spec.max_update_bytes, spec.max_checkpoint_bytes, spec.graph.flops


def read_report(raw, spec):
    report = Report.parse(raw, "the report")
    CompanyDetails.parse(report.verdict.details, "the report")  # any JSON, until the pay rule reads it
    return proposal_of(raw.decode(errors="replace"), report, spec.metric, 3)


def read_copy(raw, spec):
    return read_report(VoterFiles.parse(raw, "the copy").report.encode(), spec)


def read_update(raw, spec):
    return Update.loads(spec, raw)


def survives(read, spec, make, *arguments):
    """How many of `make(*arguments)` were read and how many refused. Anything else, or a cap, ends the process."""
    prepare_processes()
    context = multiprocessing.get_context("forkserver")
    counts = context.Array("i", 2)
    process = context.Process(target=_try_each, args=(counts, read, spec, make, arguments))
    process.start()
    process.join()
    assert process.exitcode == 0, f"input {sum(counts)} ended the parser with status {process.exitcode}"
    return tuple(counts)


def _try_each(counts, read, spec, make, arguments):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MORE_MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for raw in make(*arguments):
        try:
            read(raw, spec)
            counts[0] += 1
        except InputError as error:
            assert str(error).isprintable() and len(str(error)) < 1000, repr(error)
            counts[1] += 1


def mutants(document, count, rng):
    return (mutated(document, rng) for _ in range(count))


def update_mutants(raw, count, rng):
    """A safetensors file is the length of a JSON header, that header, and the numbers."""
    end = 8 + int.from_bytes(raw[:8], "little")
    return (len(header).to_bytes(8, "little") + header + raw[end:] for header in mutants(raw[8:end], count, rng))
