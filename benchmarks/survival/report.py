"""Tables in Markdown, ready for the manual, and the chart."""

from survival.scenarios import OURS

SURVIVAL_COLUMNS = {
    "contender": "",
    "host": "Host",
    "faults": "Faults",
    "jobs": "Jobs",
    "lost": "Lost",
    "duplicated": "Duplicated",
    "unknown": "Unknown",
    "wrong_ids": "Wrong ids",
    "jobs_per_second": "Jobs/s",
    "recovery_ms_median": "Recovery median, ms",
    "recovery_ms_p99": "p99, ms",
}


def print_table(title, columns, rows):
    cells = [list(columns.values())] + [[_cell(row[key]) for key in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n### {title}\n")
    for line in cells:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)


def _cell(value):
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else value


def draw_chart(rows, path):
    """Draw the rows of one scenario: a panel for each figure, a bar for each contender."""
    from matplotlib.figure import Figure

    panels = {
        "lost": "Jobs lost",
        "duplicated": "Jobs duplicated",
        "unknown": "Queued, caller not told",
        "jobs_per_second": "Jobs a second",
    }
    figure = Figure(figsize=(10, 3.3), dpi=130, layout="constrained")
    ours = next(row for row in rows if row["contender"] == OURS)
    figure.suptitle(
        f"{ours['jobs']:,} submits, {ours['faults']:,} fatal signals, jobs counted from the schedd",
        fontweight="bold",
    )
    names = [
        row["contender"] + ("" if row["host"] == "survived" else f" (host {row['host']})")
        for row in rows
    ]
    colours = ["#0b6bcb" if row is ours else "#a3a9b0" for row in rows]
    for axes, (key, title) in zip(figure.subplots(1, len(panels), sharey=True), panels.items()):
        # The speed of a host that did not finish would compare with nothing.
        values = [
            None if key == "jobs_per_second" and row["host"] != "survived" else row[key]
            for row in rows
        ]
        lengths = [value or 0 for value in values]
        bars = axes.barh(names, lengths, color=colours, height=0.62)
        axes.bar_label(bars, ["" if v is None else f"{v:,.0f}" for v in values], padding=4)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xticks=[], xlim=(0, 1.3 * max(*lengths, 1)), ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, metadata={"Software": None})
