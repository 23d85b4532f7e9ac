"""The entries of `summary.json` that describe the members and how well they did."""

from collections.abc import Mapping
from typing import Any

from dml.evaluation.intervals import paired_gain
from dml.training.cohort import Cohort
from dml.training.evaluator import ENSEMBLE, Scored


def describe(cohort: Cohort) -> dict[str, Any]:
    peers = []
    for peer in cohort.peers:
        entry = {"name": peer.name, "net": peer.card.net, "parameters": peer.parameters}
        if twin := cohort.twins.get(peer.name):
            entry["baseline"] = {"name": twin.name}
        peers.append(entry)
    return {"peers": peers}


def results(
    cohort: Cohort,
    best_steps: Mapping[str, int],
    answers: Mapping[str, Mapping[str, Scored]],
) -> dict[str, Any]:
    """`answers` has, for "validation" and perhaps "test", those of each member at its best."""

    def scores(name: str) -> dict[str, Any]:
        return {split: given[name].metrics() for split, given in answers.items()}

    summary = describe(cohort)
    for peer, member in zip(summary["peers"], cohort.peers, strict=True):
        peer |= {"best_step": best_steps[peer["name"]], **scores(peer["name"])}
        if member.pruning:
            peer["pruning"] = {
                "sparsity": member.pruning.sparsity(),
                "compressed_bytes": member.compressed_bytes(),
                "compressed_bytes_before": member.unpruned_bytes,
            }
        if twin := peer.get("baseline"):
            correct = (answers["test"][entry["name"]].correct for entry in (peer, twin))
            gain, interval = paired_gain(*correct)
            twin |= {"best_step": best_steps[twin["name"]], **scores(twin["name"])}
            twin |= {"gain": gain, "interval": interval}
    if len(cohort.peers) > 1:
        summary["ensemble"] = scores(ENSEMBLE)
    return summary
