"""The result of a comparison."""

from dataclasses import dataclass, field
from typing import Any, Literal

GroupBy = Literal["op", "name", "layer", "phase", "model"]


@dataclass(frozen=True, repr=False)
class Diff:
    """What changed from an old model to a new one. It prints as a table."""

    changes: list[dict[str, Any]]
    """For each metric: the total, whose `name` is None, and then each row. The `verdict` of each is its direction:
    `higher`, `lower`, `same` or `inconclusive`; or else `noise`, `added`, `removed` or `missing`."""
    warnings: list[str]
    """Why the two may not be comparable."""
    _rendered: dict[str, Any] = field(compare=False)

    @classmethod
    def _of(cls, rendered: dict[str, Any]) -> "Diff":
        return cls(rendered["changes"], rendered["warnings"], rendered)

    @property
    def verdict(self) -> str:
        """On the whole: `regression`, `improvement`, `unchanged` or `inconclusive`."""
        return str(self._rendered["verdict"])

    @property
    def regressions(self) -> list[dict[str, Any]]:
        """The costs that really grew by more than the threshold."""
        return [change for change in self.changes if change["is_regression"]]

    def json(self) -> str:
        """As `opmeter diff --format json` writes it."""
        return str(self._rendered["json"])

    def markdown(self) -> str:
        """For a pull request."""
        return str(self._rendered["markdown"])

    def __repr__(self) -> str:
        return str(self._rendered["table"]) + "".join(f"warning: {warning}\n" for warning in self.warnings)
