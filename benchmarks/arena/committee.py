"""Whether members with other threads and kernels agree, and the most that a lying proposer can move a share.

python benchmarks/arena/committee.py --data DIR [--settings even ...] [--seeds 3]
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from settings import SETTINGS
from trials import Arena

from trainer.pay.standing import LEAST_EVIDENCE
from trainer.round.agreement import EVIDENCE_TOLERANCE, objection
from trainer.round.awarding import awarded, round_for_rule
from trainer.round.transitions import advance, decide, opening, start
from trainer.round.verdict import Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.spec import Spec
from trainer.task.update import Update
from trainer.workflows.simulation import honest

OTHER_KERNELS = {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
    "OMP_NUM_THREADS": "2",
    "OMP_WAIT_POLICY": "passive",
}


def history(arena):
    """Each round's state before it, updates and verdict, when everyone is honest."""
    state, setting = arena.start, arena.setting
    drawn = setting.per_round or setting.sellers
    for number in range(setting.rounds):
        seats = [(number * drawn + place) % setting.sellers for place in range(drawn)]
        updates = {seat: honest(arena.parts[seat])(state.current, 100 * number + seat) for seat in seats}
        verdict = decide(state, updates, number)
        yield state, updates, verdict
        state = advance(state, updates, verdict)


def endorse(spec, bundle, verdicts, updates):
    """As another member: for each verdict, whether its own differed at all, and whether it objects."""
    spec = Spec.parse(spec, "the spec")
    state, results = start(ValidationBundle.loads(spec, bundle)), []
    for number, (raw, sent) in enumerate(zip(verdicts, [{}, *updates], strict=True)):
        theirs, read = Verdict.parse(raw, "a verdict"), {seat: Update.loads(spec, each) for seat, each in sent.items()}
        mine = decide(state, read, number - 1) if number else opening(state)
        fault = objection(state, read, mine, theirs)
        if fault and number:
            fault = objection(state, read, decide(state, read, number - 1, proposed=theirs), theirs)
        results.append((mine != theirs, fault))
        state = advance(state, read, theirs)
    return results


def favouring(state, updates, truth, favoured):
    """The verdict with every credit pushed to the edge of what members accept, for one seat and against the others."""
    evidence, edge = truth.evidence, 0.999 * EVIDENCE_TOLERANCE
    earlier = max((standing.weight for standing in state.standings.values()), default=0)
    weight, credits = evidence.weight + earlier / state.round**2 + LEAST_EVIDENCE, {}
    for seat, credit in evidence.credits.items():
        push = edge if seat == favoured else -edge
        changed = {
            "usefulness": credit.usefulness + push * max(weight, abs(credit.usefulness)),
            "gain": max(credit.gain + push * max(evidence.gain + 1, credit.gain), 0),
            "copies": credit.copies * (1 - push),
        }
        credits[seat] = credit.model_copy(update=changed)
    lie = truth.changed(evidence=evidence.model_copy(update={"credits": credits}))
    played = round_for_rule(state, updates, lie)
    return awarded(state, played, lie, state.rule.values(played, 0))


def most_moved(rounds, favoured):
    """The largest relative change of any share, if the proposer favours a seat in every round."""
    state = rounds[0][0]
    for _, updates, truth in rounds:
        lie = favouring(state, updates, truth, favoured)
        assert objection(state, updates, truth, lie) is None
        state = advance(state, updates, lie)
    fair = rounds[-1][2].statements
    return max(abs(state.statements[seat].share / fair[seat].share - 1) for seat in fair if fair[seat].share)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets; see docs/benchmarks.md")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    os.environ.update(OTHER_KERNELS)  # for the other member's process
    print("| Setting | Decisions | With other floats | Objections | Most moved, % of a share |\n| --- |" + " --: |" * 4)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        for name in options.settings:
            results, moved = [], []
            for seed in range(options.seeds):
                world = SETTINGS[name].world(options.data, np.random.default_rng(seed))
                rounds = list(history(Arena(SETTINGS[name], world, "aumann-shapley", seed)))
                verdicts = [each.encode() for each in (opening(start(world.bundle)), *(each[2] for each in rounds))]
                sent = [{seat: update.dumps() for seat, update in each[1].items()} for each in rounds]
                results += other.submit(
                    endorse, world.bundle.spec.encode(), world.bundle.dumps(), verdicts, sent
                ).result()
                moved += [most_moved(rounds, favoured) for favoured in range(3)]
            differed, faults = zip(*results, strict=True)
            objections = ", ".join(filter(None, faults)) or "none"
            print(f"| {name} | {len(results)} | {sum(differed)} | {objections} | {100 * max(moved):.2f} |", flush=True)


if __name__ == "__main__":
    main()
