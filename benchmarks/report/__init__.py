"""From run directories to a page, figures and tables with confidence intervals."""

from .writing import write_report

__all__ = ["write_report"]
