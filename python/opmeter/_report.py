"""Reports."""

import html
import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from opmeter._bridge import Error, StrPath, request
from opmeter._config import Job, listed
from opmeter._diff import Diff, GroupBy

if TYPE_CHECKING:
    import pandas


# The columns that a data frame has beside the metrics.
_ROW_COLUMNS = ("name", "op", "device", "shapes", "calls")


class View(TypedDict, total=False):
    """How to show a report.

    `phase` keeps the runs of one phase, model or `MODEL/PHASE`. `filter` keeps, and `exclude` drops, the rows
    whose name or operator holds its text; a shell's pattern is tried on layers too. Layers are rolled up to `depth`
    names, and `fold` makes those that differ only in their number one. `sort` takes a metric, "median" or "p99".
    `per_token` makes a table of llama.cpp show the values of one token.
    """

    by: GroupBy | None
    depth: int | None
    fold: bool
    phase: str | None
    filter: str | Sequence[str]
    exclude: str | Sequence[str]
    sort: str | None
    subtract_overhead: bool
    per_token: bool
    all_rows: bool
    width: int | None


class Report:
    """What was measured. Get one from a profiler, `Report.load` or `Report.from_json`."""

    __module__ = "opmeter"

    def __init__(self, _json: str) -> None:
        self._json = _json

    @classmethod
    def from_json(cls, text: str) -> "Report":
        """Reads opmeter's JSON or TVM's."""
        return cls(request("merge", reports=[text]))

    @classmethod
    def load(cls, path: StrPath) -> "Report":
        """Reads a file of opmeter's JSON or TVM's."""
        return cls(request("load", path=path))

    @classmethod
    def merge(cls, reports: Iterable["Report"]) -> "Report":
        """Merges reports of the same metrics, from several processes or devices."""
        return cls(request("merge", reports=[report._json for report in reports]))

    @cached_property
    def _data(self) -> Any:
        return json.loads(self._json)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows over all phases, as in the JSON."""
        return list(self._data["rows"])

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The metrics, as in the JSON."""
        return list(self._data["metrics"])

    @property
    def totals(self) -> dict[str, dict[str, Any]]:
        """Each metric's total, as in the JSON."""
        return dict(self._data["totals"])

    @property
    def runs(self) -> dict[str, int]:
        """How many runs were `counted`, `warmup`, `unsampled`, `failed` and `unseen`. Empty if that is not known."""
        return dict(self._data.get("runs", {}))

    @property
    def phases(self) -> list[dict[str, Any]]:
        """Each model and phase with its own `runs`, `rows` and `totals`, as in the JSON."""
        return list(self._data.get("phases", []))

    @property
    def configuration(self) -> dict[str, Any]:
        """The executor, the runs and the machine."""
        return dict(self._data["configuration"])

    @property
    def notes(self) -> list[str]:
        """What a reader should know about the figures."""
        return list(self._data["notes"])

    @property
    def findings(self) -> list[dict[str, Any]]:
        """Why it is slow, from the most time to win to the least. Each has a `kind`, `rows`, `share` and `text`."""
        return list(request("findings", report=self._json))

    def render(self, format: str, **view: Unpack[View]) -> str:
        """The report as table, json, csv, html, markdown, trace, tvm-json, tvm-csv or tvm-table."""
        if unknown := sorted(set(view) - View.__optional_keys__):
            raise TypeError(f"unexpected keyword argument '{unknown[0]}'")
        lists = {"filter": listed(view.get("filter", ())), "exclude": listed(view.get("exclude", ()))}
        return str(request("render", report=self._json, format=format, view={**view, **lists}))

    def table(self, **view: Unpack[View]) -> str:
        """The table, with the top findings and the notes."""
        return self.render("table", **view)

    def csv(self, **view: Unpack[View]) -> str:
        """CSV at full precision."""
        return self.render("csv", **view)

    def json(self, **view: Unpack[View]) -> str:
        """JSON, which `Report.from_json` opens again."""
        return self.render("json", **view)

    def save(self, path: StrPath) -> None:
        """Writes the format that the extension names, whole or not at all."""
        delivered(self, Job({}, [path]))

    def diff(
        self,
        other: "Report",
        *,
        metrics: str | Sequence[str] = (),
        by: GroupBy | None = None,
        depth: int | None = None,
        fold: bool = False,
        phase: str | None = None,
        threshold: float = 5.0,
    ) -> Diff:
        """What changed from this report to `other`. A change of `threshold` percent or less is no change."""
        choices = {"metrics": listed(metrics), "by": by, "depth": depth, "fold": fold, "phase": phase}
        return Diff._of(request("diff", old=self._json, new=other._json, choices=choices | {"threshold": threshold}))

    def to_pandas(self) -> "pandas.DataFrame":
        """One line for each row. A metric's own column is the table's figure; `NAME.FIELD` are the JSON's fields."""
        try:
            import pandas
        except ImportError:
            raise Error("to_pandas needs pandas: pip install pandas") from None
        titles = {metric["name"]: self._title_of(metric) for metric in self.metrics}
        lines = []
        for row in self.rows:
            line = {key: row[key] for key in _ROW_COLUMNS}
            for metric in self.metrics:
                title, value = titles[metric["name"]], row["values"][metric["name"]]
                line[title] = _figure(value, metric)
                line.update({f"{title}.{key}": number for key, number in value.items()})
            for kind in ("outputs", "weights"):
                for key, content in row.get(kind, {}).items():
                    line.setdefault(f"{kind}.{key}", content)
            if "layer" in row:
                line.setdefault("layer", "/".join(row["layer"]))
            lines.append(line)
        return pandas.DataFrame(lines, columns=None if lines else list(_ROW_COLUMNS))

    def _title_of(self, metric: dict[str, Any]) -> str:
        """Its name, or `NAME@COLLECTOR` where a row's own column or a field of another metric has that title."""
        name: str = metric["name"]
        owner, _, field = name.rpartition(".")
        is_taken = name in _ROW_COLUMNS or any(field in row["values"].get(owner, ()) for row in self._data["rows"])
        return f"{name}@{metric['collector']}" if is_taken else name

    def __repr__(self) -> str:
        return self.table(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else None)

    def _repr_html_(self) -> str:
        page = html.escape(self.render("html"))
        return f'<iframe sandbox="allow-scripts" style="width:100%;height:640px;border:0" srcdoc="{page}"></iframe>'


def _figure(value: dict[str, Any], metric: dict[str, Any]) -> float:
    if value["status"] == "missing":
        return float("nan")
    aggregation = metric.get("aggregation", "sum")
    steps = (
        value["self"] / value.get("runs", 1) if aggregation == "sum" else value[aggregation.replace("none", "value")]
    )
    return float(steps * metric.get("scale", 1))


def delivered(report: Report, job: Job) -> Report:
    """Saves a report to each of the job's files that can be written, and returns it."""
    if job.outputs:
        request("deliver", report=report._json, outputs=job.outputs)
    return report
