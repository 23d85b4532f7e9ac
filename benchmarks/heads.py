"""Trains each head on some identities, measures it on others, and prints a Markdown table.

    python benchmarks/heads.py TRAIN UNSEEN OUT

A second call with the same OUT trains only what is missing.
"""

import sys

import dml

MAIN = ["softmax", "cosine", "am", "triplet"]
OTHERS = ["angular", "diam", "split", "pair", "cluster", "prototype", "binary"]
OTHERS += [f"softmax,{name}" for name in ("center", "island", "class_triplet", "norm")]
AUGMENT = {"preset": "shift", "rotate": 15, "scale": 0.2, "shear": 15}


def print_row(label: str, loss: str, peers: int, steps: int) -> None:
    """Trains a cohort and measures its first peer, whose start and batches are always the same."""
    train, unseen, out = sys.argv[1:]
    transfer = "rkd" if loss == "triplet" else "kl"  # a triplet loss has no logits
    run = dml.train(
        data={"source": train, "image_size": 28, "hold_out": "identities", "augment": AUGMENT},
        nets=["resnet8"] * peers,
        loss=loss,
        mutual=transfer if peers > 1 else {},
        embedding=128,
        steps=steps,
        validate_every=200,
        checkpoint_every=200,
        out=f"{out}/{loss}-{peers}-{steps}",
        tracking_uri="none",
    )
    model = dml.load(f"{run.folder}:resnet8-0")
    retrieved = model.evaluate(unseen, protocol="retrieval")
    verified = model.evaluate(unseen, protocol="verification")["at_far"]["0.001"]
    one_shot = model.evaluate(unseen, protocol="few-shot", ways=20)
    scores = (retrieved["map"], retrieved["rank1"], verified["tar"], one_shot["accuracy"])
    print(f"| {label} | {steps} |", " | ".join(f"{100 * s:.1f}" for s in scores), "|", flush=True)


if __name__ == "__main__":
    print("| Head | Steps | mAP | Rank-1 | TAR at 0.1% FAR | 20-way one-shot |")
    print("|---|--:|--:|--:|--:|--:|")
    print_row("untrained", "softmax", 1, 1)
    for loss in MAIN:
        print_row(f"`{loss}` alone", loss, 1, 800)
        print_row(f"`{loss}` mutual", loss, 2, 800)
    for loss in OTHERS:
        print_row(f"`{loss}`", loss, 1, 300)
