"""The step that the model takes, and the state that members rebuild."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from distributed import LocalCluster

from tests.round.small import shares, times
from trainer import valuation
from trainer.base.errors import InputError
from trainer.pay.standing import Credit, Evidence
from trainer.round.agreement import objection
from trainer.round.averaging import gram, stepped
from trainer.round.transitions import advance, appraise, decide, opening, reward, start
from trainer.round.verdict import Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.refusal import Refusal
from trainer.task.update import Update
from trainer.valuation import value_sellers
from trainer.workflows.simulation import opened, play


def test_a_step_is_the_exact_sum_rounded_once(slopes):
    state = slopes.state()
    terms = list(zip((each.delta for each in slopes.updates(state, 3).values()), [0.4375, 2**-30, 1.75], strict=True))
    for name, tensor in stepped(state.current, terms, ()).trained.items():
        for place, found in enumerate(tensor.flatten().tolist()):
            parts = (Fraction(delta[name].flatten()[place].item()) * Fraction(factor) for delta, factor in terms)
            assert found == np.float32(
                float(Fraction(state.current.weights[name].flatten()[place].item()) + sum(parts))
            )


def test_batch_norm_counts_in_integers_and_learns(batch_norm):
    state = batch_norm.after(batch_norm.sellers(3), rounds=2)
    count = state.current.weights["1.num_batches_tracked"]
    assert (count.dtype, count.item()) == (torch.int64, 40)
    assert state.best_score > 0.7 and shares(state).min() > 0.1


@pytest.mark.parametrize("sellers", [2, 4])
@pytest.mark.parametrize(("name", "value"), [("1.running_mean", 1e6), ("1.running_var", -1e6)])
def test_one_sellers_running_statistics_cannot_wreck_the_model(batch_norm, sellers, name, value):
    state = batch_norm.after(batch_norm.sellers(sellers), rounds=1)
    updates = batch_norm.updates(state, sellers)
    sound = decide(state, updates, 0)
    updates[0].delta[name].fill_(value)
    verdict = decide(state, updates, 0)
    assert verdict.evidence == sound.evidence and verdict.score > sound.score - 0.05


@pytest.mark.parametrize("method", ["aumann-shapley", "afs", "multi-cal"])
def test_a_member_rebuilds_its_state_from_verdicts_and_used_updates_alone(digits, method):
    live = rebuilt = digits.state(method)
    for seed in range(3):
        updates = digits.updates(live, 5)
        updates |= {3: times(updates[3], -10), 4: times(updates[4], 0)}
        verdict = decide(live, updates, seed, refused={5: Refusal.ABSENT})
        assert decide(rebuilt, updates, seed, refused={5: Refusal.ABSENT}) == verdict
        live = advance(live, updates, verdict)
        sent = Verdict.parse(verdict.encode(), "the report")
        rebuilt = advance(rebuilt, {seat: updates[seat] for seat in sent.step.updates}, sent)
        assert rebuilt.current.dumps() == live.current.dumps()
    assert live.statements[4].reasons == ("not used in 3 rounds: the update changes nothing",)
    assert live.statements[5].reasons == ("not used in 3 rounds: it posted nothing",)
    with pytest.raises(InputError, match="seat 0's update"):
        advance(live, {}, verdict)


@pytest.mark.parametrize("third", ["silent", "noise"])
def test_two_honest_sellers_are_enough_and_neither_can_work_out_the_others_update(digits, cheats, third):
    state, rng = digits.state(), np.random.default_rng(0)
    (noise,) = cheats.WORTHLESS["noise"](digits.rows[2], rng)
    for seed in range(3):
        updates = digits.updates(state, 2) | ({2: noise(state.current, seed)} if third == "noise" else {})
        verdict = decide(state, updates, seed, refused={2: Refusal.ABSENT})
        after = advance(state, updates, verdict)
        # A seller knows its own update and the earlier steps, and takes them out of the new step.
        known = [updates[0].delta, *state.earlier_steps()]
        products = gram([after.current.since(state.current), updates[1].delta, *known], state.spec.graph.learned)
        rest = products[:2, :2] - products[:2, 2:] @ np.linalg.solve(products[2:, 2:], products[2:, :2])
        assert rest[0, 1] / np.sqrt(rest[0, 0] * rest[1, 1]) < 0.93
        state = after
    assert state.best_score > 0.8 and shares(state)[:2] == pytest.approx([0.5, 0.5], abs=0.15)


@pytest.mark.parametrize(
    ("drawn", "sound", "covered", "moves"),
    [(3, 1, True, False), (2, 1, True, False), (1, 1, True, True), (3, 2, False, False), (3, 3, False, True)],
)
def test_the_model_stays_where_a_step_would_give_an_update_away(digits, drawn, sound, covered, moves):
    state = opened(digits.bundle if covered else replace(digits.bundle, own_models=()))  # as in version 1
    verdict = decide(state, digits.updates(state, sound), 0, refused=dict.fromkeys(range(drawn), Refusal.ABSENT))
    assert bool(verdict.step.updates) == moves and verdict.step.cover is None


def test_one_of_two_sellers_cannot_freeze_the_running_statistics(batch_norm):
    def freezing(model, seed):
        update = batch_norm.sellers(2)[1](model, seed)
        return replace(
            update, delta=update.delta | {name: 0 * update.delta[name] for name in model.spec.graph.statistics}
        )

    sound, frozen = (
        batch_norm.after([batch_norm.sellers(1)[0], each], 4) for each in (batch_norm.sellers(2)[1], freezing)
    )
    assert frozen.best_score > sound.best_score - 0.05


def test_an_update_that_changes_no_prediction_gets_no_credit_from_rounding(digits):
    state = digits.after(digits.sellers(4), rounds=1)
    updates = digits.updates(state, 5)
    idle = times(updates[4], 0).delta
    idle["output.weight"] += torch.linspace(-1, 2, 24)  # the same for every class, which softmax ignores
    assert decide(state, updates | {4: replace(updates[4], delta=idle)}, 0).evidence.credits[4].gain < 1e-6


def test_sellers_that_nothing_tells_apart_share_a_gain_over_the_baseline_evenly(digits):
    state = digits.state()
    updates = digits.updates(state, 3)
    verdict = appraise(state, updates, 0)
    blank = verdict.changed(evidence=Evidence(credits=dict.fromkeys(range(3), Credit(usefulness=0, gain=0, copies=0))))
    assert not reward(state, updates, blank, 0).points
    assert set(reward(replace(state, baseline=0.2), updates, blank, 0).points.values()) == {3_333_333}


def test_a_round_with_no_posts_changes_nothing(digits):
    state = digits.after(digits.sellers(3), rounds=1)
    verdict = decide(state, {}, 0, refused=dict.fromkeys(range(3), Refusal.ABSENT))
    assert (verdict.score, verdict.best_score, verdict.award) == (state.best_score, state.best_score, state.award)
    assert advance(state, {}, verdict).current is state.current


def test_points_stay_with_the_best_model(digits):
    state = digits.after(digits.sellers(3), rounds=2)
    state = replace(state, best_loss=0.0)
    updates = digits.updates(state, 4)
    after = advance(state, updates, decide(state, updates, 0))
    assert after.best is state.best and after.current is not state.current
    assert after.award == state.award and set(after.award.points) == {0, 1, 2}


@pytest.mark.parametrize("name", ["digits", "slopes", "batch_norm"])
def test_wild_updates_stop_nothing_and_cost_the_model_little(name, request):
    task, rng = request.getfixturevalue(name), np.random.default_rng(0)
    state = task.after(task.sellers(3), rounds=1)
    sound = task.updates(state, 3)
    loss = decide(state, sound, 0).loss
    for _ in range(8):
        wild = {}
        for seat in (3, 4):
            delta = {key: torch.zeros_like(change) for key, change in sound[0].delta.items()}
            spiked = delta[rng.choice(state.spec.graph.learned)].view(-1)
            spiked[: rng.choice([1, len(spiked)])] = float(rng.choice([-1, 1]) * 10 ** rng.uniform(-25, 20))
            wild[seat] = Update(2**40, delta)
        verdict = decide(state, sound | wild, 0)
        assert verdict.loss < 1.15 * loss
        assert objection(state, sound | wild, verdict, Verdict.parse(verdict.encode(), "the report")) is None


@pytest.mark.parametrize("metric", ["rmse", "mae", "wape", "smape"])
def test_every_metric_of_numbers_steers_and_pays(slopes, cheats, metric):
    bundle = slopes.bundle
    model = replace(bundle.checkpoint, spec=bundle.spec.model_copy(update={"metric": metric}))
    first = opened(ValidationBundle.of(model, bundle.validation))
    (junk,) = cheats.WORTHLESS["flipped labels"](slopes.rows[4], np.random.default_rng(0))
    *_, (state, _) = play(first, [*slopes.sellers(4), junk], 3)
    assert state.best_score < 0.45 * first.scorer.initial.value
    assert shares(state)[:4].min() > 0.05 and shares(state)[4] < 0.02


@pytest.mark.parametrize("method", ["aumann-shapley", "multi-cal"])
def test_a_dask_cluster_gives_the_same_verdict(digits, method):
    state = digits.after(digits.sellers(4), rounds=1, method=method)
    updates = digits.updates(state, 4)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, protocol="tcp", **local) as cluster:
        shared = replace(state, scorer=replace(state.scorer, scheduler=cluster.scheduler_address))
        theirs = decide(shared, updates, 0)
        assert any(worker.state.executed_count for worker in cluster.workers.values())
    assert objection(state, updates, decide(state, updates, 0), theirs) is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", ["digits", "batch_norm"])
def test_a_member_on_cuda_agrees_with_one_on_the_cpu(name, request):
    task = request.getfixturevalue(name)
    state = task.after(task.sellers(4), rounds=1)
    on_gpu, updates = replace(state, scorer=replace(state.scorer, device="cuda")), task.updates(state, 4)
    theirs = decide(on_gpu, updates, 0)
    assert objection(state, updates, decide(state, updates, 0, proposed=theirs), theirs) is None


def test_afs_values_add_up_to_the_gain_on_the_steering_rows_when_sellers_are_drawn_in_turn(digits):
    state = digits.after(digits.sellers(9), rounds=3, per_round=3, method="afs")
    rows = state.scorer.keywords(digits.bundle.steering)
    before, after = (valuation.score(model.module(), **rows).value for model in (state.initial, state.best))
    assert sum(statement.value for statement in state.statements.values()) == pytest.approx(after - before, abs=0.003)


def test_in_one_round_afs_is_the_papers_game_on_updates_of_one_length(digits):
    state = digits.state("afs")
    updates = digits.updates(state, 6)
    verdict = decide(state, updates, 0)
    assert verdict.step.cover is None
    sizes = [term.size for term in verdict.step.updates.values()]
    stretched = [times(updates[seat], sum(sizes) / term.length).delta for seat, term in verdict.step.updates.items()]
    plain = value_sellers(state.initial.module(), stretched, sizes, **state.scorer.keywords(digits.bundle.steering))
    assert shares(advance(state, updates, verdict)) == pytest.approx(plain.shares, abs=2e-3)


def test_a_coalition_that_blows_up_costs_only_one_of_its_members(digits, monkeypatch):
    def fragile(model, updates, *arguments, **options):
        if len(updates) == 4:
            raise valuation.NotFinite((1, 2))
        return value_sellers(model, updates, *arguments, **options)

    monkeypatch.setattr(valuation, "value_sellers", fragile, raising=False)
    state = digits.state("afs")
    assert set(decide(state, digits.updates(state, 4), 0).points) in ({0, 1, 3}, {0, 2, 3})


def test_the_opening_gives_the_starting_score_and_the_baseline(digits):
    verdict = opening(start(digits.bundle))
    assert verdict.score < 0.2 and verdict.best_score > 0.8 and not verdict.points
