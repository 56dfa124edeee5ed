"""`python -m benchmarks.chart` draws docs/speed.png from the committed results. It needs no GPU."""

import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from .report import ratio

RESULTS, PICTURE = Path(__file__).with_name("results"), Path(__file__).parents[1] / "docs" / "speed.png"
SUITES = {
    "image filters, against cupyx": ["linear_filters", "box_filters"],
    "FFT convolution and resampling, against cupyx": ["signals"],
    "pooling": ["pool", "pool_large", "pool_average", "pool_nd", "unpool"],
    "repeats": ["repeat_int", "repeat_tensor"],
    "16-bit products, round sizes": ["gemm_aligned", "gemm_mid_size", "gemm_fused"],
    "16-bit products, odd sizes": ["gemm_ragged"],
    "float32, tf32 and float64 products": ["gemm_wide_types"],
    "float32 as bf16x6": ["gemm_bf16x6", "conv_bf16x6"],
    "complex products and convolutions": ["gemm_complex", "conv_complex"],
    "dense convolutions": ["conv_resnet", "conv_nd", "conv_fused"],
    "grouped and few-channel convolutions": ["conv_grouped", "conv_few_channels"],
    "layers of real networks, against eager torch": ["survey"],
    "random problems, against eager torch": ["sweep"],
}


def _ratios(suites: list[str]) -> list[float]:
    rows = [row for suite in suites for row in json.loads((RESULTS / f"{suite}.json").read_text())["rows"]]
    return list(filter(None, (ratio(row, "cupyx") or ratio(row, "best peer") or ratio(row, "torch") for row in rows)))


def main() -> None:
    suites = {name: _ratios(named) for name, named in SUITES.items()}
    figure = Figure((8, 0.3 * len(suites) + 1), layout="constrained")
    axes = figure.subplots()
    for row, ratios in enumerate(suites.values()):
        colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
        axes.scatter(ratios, [row] * len(ratios), 14, colours, alpha=0.5, linewidths=0)
        axes.scatter(statistics.geometric_mean(ratios), row, 140, "black", marker="|")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
    axes.set_xlim(right=ticks[-1])
    axes.set_yticks(range(len(suites)), suites)
    axes.invert_yaxis()
    axes.set_xlabel("the best peer's time over ours\ndot: one case, red where we lose; bar: geometric mean")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
