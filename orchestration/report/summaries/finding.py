"""A finding, and its plain-text form."""

from collections.abc import Sequence
from dataclasses import dataclass

from meterhouse.orchestration.report.formatting import (
    FAILED_CHECK_BADGE,
    MINUS_SIGN,
    PROVISIONAL_BADGE,
)

_BADGE_CAVEATS = {
    PROVISIONAL_BADGE: "This is provisional: a season is in progress.",
    FAILED_CHECK_BADGE: "This figure missed a quality check.",
}


@dataclass(frozen=True)
class Finding:
    """One result in words.

    Attributes:
        headline: The opening, which the page displays in bold.
        detail: The text after `headline`.
        badges: Warnings, which the page displays as badges and `format_text` as sentences.
        owner_detail: Further sentences for the study's owner. The page omits them.
    """

    headline: str = ""
    detail: str = ""
    badges: Sequence[str] = ()
    owner_detail: str = ""

    def format_text(self) -> str:
        """Return the text for results.findings, with the minus sign that SQL and terminals use."""
        caveats = [caveat for badge, caveat in _BADGE_CAVEATS.items() if badge in self.badges]
        parts = [self.headline, self.detail, *caveats, self.owner_detail]
        return " ".join(filter(None, parts)).replace(MINUS_SIGN, "-")
