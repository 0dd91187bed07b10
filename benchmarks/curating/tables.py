"""The curation benchmark's results as Markdown."""

from collections import defaultdict

from recoup.evaluate.proof.decision import in_points


def describe(measured):
    """Every table that has rows."""
    tables = (table(measured) for table in (_gains, _runs, _passed, _proofs))
    parts = [_markdown(*table) for table in tables if table[1]]
    if shown := measured.get("demonstrated"):
        said = "PushT's {episodes} demonstrations end at coverage {coverage}; {solved} are solved."
        parts.append(said.format(**shown))
    return "\n\n".join(parts + [f"Skipped {s['task']}. {s['reason']}" for s in measured["skipped"]])


def _gains(measured):
    rows = [
        [*(row[key] for key in ("task", "against", "base", "success")), f"{row['gain']:+.1f}"]
        + [_span(row[key]) for key in ("interval", "run_interval")]
        for row in measured["summary"]
    ]
    return ["Task", "Against", "That", "Gated", "Gain", "Over episodes", "Over runs"], rows


def _runs(measured):
    arms = defaultdict(list)
    for result in measured["results"]:
        arms[result["task"], result["arm"]].append(result)

    def each(own, key):
        return ", ".join(str(result[key]) for result in own if key in result)

    keys = ("attempts", "successes", "collisions", "coverage", "start_coverage")
    rows = [[*names, *(each(own, key) for key in keys)] for names, own in arms.items()]
    return ["Task", "Arm", *keys], rows


def _passed(measured):
    counts = defaultdict(list)
    for collection in measured["passed"]:
        for kind, pair in collection["kinds"].items():
            counts[kind].append(pair)
    rows = [[kind, *map(sum, zip(*pairs, strict=True))] for kind, pairs in sorted(counts.items())]
    return ["Kind", "Passed the gates", "Of"], rows


def _proofs(measured):
    rows = [
        [p["task"], p["rule"], p["answer"], in_points(p["without"]), in_points(p["random"])]
        for p in measured["proofs"]
    ]
    return ["Task", "Rule", "Answer", "Against all", "Against random"], rows


def _markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _span(interval):
    return "" if interval is None else f"{interval[0]:+.1f} to {interval[1]:+.1f}"
