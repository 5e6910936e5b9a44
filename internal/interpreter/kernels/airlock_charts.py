"""Reads the data back out of a matplotlib figure, for clients that draw it themselves."""

from __future__ import annotations

import re
from typing import Any  # matplotlib's objects: the checkers run without it


def label(artist: Any, number: int, fallback: str) -> str:
    text = str(artist.get_label() or "_")
    return f"{fallback} {number}" if text.startswith("_") else text


def is_dates(axis: Any) -> bool:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    return "Date" in type(converter).__name__


def values(axis: Any, numbers: Any) -> list[object]:
    if is_dates(axis):
        return [moment.isoformat() for moment in __import__("matplotlib.dates").dates.num2date(numbers)]
    return [float(number) if number == number else None for number in numbers]


def axis_fields(name: str, axis: Any) -> dict[str, object]:
    text = axis.get_label_text()
    unit = re.search(r"\s\((.*?)\)|\[(.*?)\]", text)
    categorical = hasattr(axis.units, "update")
    return {
        f"{name}_label": text or None,
        f"{name}_unit": unit and (unit.group(1) or unit.group(2)),
        f"{name}_scale": "datetime" if is_dates(axis) else "categorical" if categorical else axis.get_scale(),
        f"{name}_ticks": values(axis, axis.get_ticklocs()),
        f"{name}_tick_labels": [tick.get_text() for tick in axis.get_ticklabels()],
    }


def series(axes: Any, artists: Any, points_of: str, fallback: str) -> list[object]:
    elements: list[object] = []
    for number, artist in enumerate(artists):
        points = getattr(artist, points_of)()
        pairs = zip(values(axes.xaxis, points[:, 0]), values(axes.yaxis, points[:, 1]))
        elements.append({"label": label(artist, number, fallback), "points": list(pairs)})
    return elements


def bar_names(axis: Any, centres: list[float]) -> list[str]:
    """Name each bar after the nearest tick, unless the ticks are a scale, as in a histogram."""
    ticks = list(zip(axis.get_ticklocs(), axis.get_ticklabels()))
    if type(axis.get_major_locator()).__name__ in ("StrCategoryLocator", "FixedLocator") and len(ticks) >= len(set(centres)):
        return [min(ticks, key=lambda tick: round(abs(tick[0] - centre), 9))[1].get_text() for centre in centres]
    return [f"{value:.12g}" if isinstance(value, float) else str(value) for value in values(axis, centres)]


def bars(axes: Any, groups: list[Any]) -> list[object]:
    elements: list[object] = []
    for number, group in enumerate(groups):
        if group.orientation == "horizontal":
            names = bar_names(axes.yaxis, [bar.get_y() + bar.get_height() / 2 for bar in group])
        else:
            names = bar_names(axes.xaxis, [bar.get_x() + bar.get_width() / 2 for bar in group])
        elements += [{"label": name, "value": float(value), "group": label(group, number, "Group")} for name, value in zip(names, group.datavalues)]
    return elements


def of_type(artists: Any, name: str) -> list[Any]:
    return [artist for artist in artists if type(artist).__name__ == name]


def middle(numbers: Any) -> float:
    return round(float(numbers.min() + numbers.max()) / 2, 6)


def boxes(axes: Any, along: int) -> list[object]:
    """Find the boxes whose values lie along x (0) or y (1). matplotlib keeps only their strokes."""
    across = 1 - along
    shapes = [(patch.get_path().vertices[:-1], True) for patch in of_type(axes.patches, "PathPatch")]
    shapes += [(line.get_xydata(), line.get_linestyle() != "None") for line in axes.lines]
    columns: dict[float, list[tuple[Any, bool]]] = {}
    for points, stroked in shapes:
        if len(points):
            columns.setdefault(middle(points[:, across]), []).append((points, stroked))
    axis = (axes.xaxis, axes.yaxis)[across]
    names = {round(float(at), 6): tick.get_text() for at, tick in zip(axis.get_ticklocs(), axis.get_ticklabels())}
    elements: list[object] = []
    for position, column in columns.items():
        strokes = [points for points, stroked in column if stroked and len(points) == 2]
        whiskers = sorted(stroke[:, along].tolist() for stroke in strokes if stroke[0, across] == stroke[1, across])
        crossbars = [stroke[0, along] for stroke in strokes if stroke[0, across] != stroke[1, across]]
        if len(whiskers) != 2 or not crossbars or not any(stroked and len(points) > 3 for points, stroked in column):
            continue
        (first, low), (third, high) = whiskers
        marks = [float(mark) for points, stroked in column if not stroked for mark in points[:, along]]
        elements.append(
            {
                "label": names.get(position, f"{position:g}"),
                "min": low,
                "first_quartile": first,
                "median": float(crossbars[2 if len(crossbars) > 2 else 0]),  # after the caps, if they are drawn
                "third_quartile": third,
                "max": high,
                "outliers": [mark for mark in marks if not low <= mark <= high],
            }
        )
    return elements


def describe_axes(axes: Any) -> dict[str, object]:
    chart: dict[str, object] = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    wedges, groups, clouds = of_type(axes.patches, "Wedge"), of_type(axes.containers, "BarContainer"), of_type(axes.collections, "PathCollection")
    if wedges:
        slices = [{"label": wedge.get_label(), "angle": abs(float(wedge.theta2 - wedge.theta1)), "radius": float(wedge.r)} for wedge in wedges]
        return {**chart, "type": "pie", "elements": slices}
    lines = [line for line in axes.lines if line.get_transform() is axes.transData]  # not rulers, such as axhline's
    x, y = axes.xaxis, axes.yaxis  # for bars and boxes, x is the axis of the labels
    if groups:
        chart.update(type="bar", elements=bars(axes, groups))
        if groups[0].orientation == "horizontal":
            x, y = y, x
    elif upright := boxes(axes, 1):
        chart.update(type="box_and_whisker", elements=upright)
    elif lying := boxes(axes, 0):
        chart.update(type="box_and_whisker", elements=lying)
        x, y = y, x
    elif clouds:
        chart.update(type="scatter", elements=series(axes, clouds, "get_offsets", "Series"))
    elif lines:
        chart.update(type="line", elements=series(axes, lines, "get_xydata", "Line"))
    return {**chart, **axis_fields("x", x), **axis_fields("y", y)}


def describe(figure: Any) -> dict[str, object] | None:
    """Describe a figure that has been drawn, unless it has too many points to be worth sending."""
    sizes = [len(line.get_xydata()) for axes in figure.axes for line in axes.lines]
    sizes += [len(cloud.get_offsets()) for axes in figure.axes for cloud in axes.collections]
    if not figure.axes or sum(sizes) > 100_000:
        return None
    charts = [describe_axes(axes) for axes in figure.axes]
    if len(charts) == 1:
        return charts[0]
    return {"type": "superchart", "title": figure.texts[0].get_text() if figure.texts else None, "elements": charts}
