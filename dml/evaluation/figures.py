"""A protocol's result as numbers for MLflow, and as text for the terminal and the report."""

from dml.evaluation.protocols.base import Result

_SHARES = {
    "map": "mAP",
    "map_trapezoid": "mAP, trapezoidal",
    "rank1": "rank-1",
    "rank5": "rank-5",
    "rank10": "rank-10",
    "accuracy": "accuracy",
    "eer": "EER",
}
_SETTINGS = {
    "retrieval": "{queries:,} queries against a gallery of {gallery:,} images",
    "verification": "{genuine_pairs:,} genuine and {impostor_pairs:,} impostor pairs",
    "identification": "{probes:,} probes against {enrolled:,} identities. The open set enrols "
    "{open_set_enrolled:,}, and has {open_set_strangers:,} probes of others",
    "few-shot": "{episodes:,} episodes, {ways}-way {shots}-shot",
}


def numbers(result: Result) -> dict[str, float]:
    at_far = {far: point for far, point in result.get("at_far", {}).items() if point}
    shares = {key: result[key] for key in _SHARES if key in result}
    return shares | {f"tar_at_far_{far}": point["tar"] for far, point in at_far.items()}


def subject(result: Result) -> str:
    return f"{result['model']} ({'concatenated' if result['concatenated'] else 'one peer'})"


def setting(result: Result) -> str:
    options = result["options"]
    text = _SETTINGS[result["protocol"]].format_map(result | options)
    if options.get("within"):
        text += f", each within one of {result['groups']:,} groups"
    if options["template"]:
        text += f". Templates are {options['template']}"
    return text + (f". Seed {options['seed']}." if options["seed"] else ".")


def rows(result: Result) -> dict[str, tuple[str, str]]:
    """The value of each measure, and a remark on it."""
    table = {label: (f"{result[key]:.2%}", "") for key, label in _SHARES.items() if key in result}
    if "interval" in result:
        remark = "95% interval {:.2%} to {:.2%}".format(*result["interval"])
        table["accuracy"] = f"{result['accuracy']:.2%}", remark
    measure = "TAR" if result["protocol"] == "verification" else "open-set rank-1"
    for far, point in result.get("at_far", {}).items():
        table[f"{measure} at {100 * float(far):g}% FAR"] = (
            (
                f"{point['tar']:.2%}",
                f"FAR {100 * point['far']:.3g}%, cosine {point['threshold']:.6f}",
            )
            if point
            else ("-", "too few impostors")
        )
    return table
