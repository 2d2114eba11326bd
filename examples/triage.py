r"""An answer's type and its check, for sorting a table of support tickets. In this folder:

gearshift batch tickets.csv --out sorted.csv --template "Classify {subject}: {body}" \
    --output triage:Ticket --check triage:is_sound --job-usd 2
"""

from typing import Literal

from pydantic import BaseModel, Field

from gearshift import Verdict


class Ticket(BaseModel):
    team: Literal["billing", "technical", "sales"]
    urgent: bool
    evidence: str = Field(
        min_length=1, description="A few words, copied from the ticket, that show which team it is for"
    )


def is_sound(ticket: Ticket, row: dict[str, str]) -> Verdict:
    quoted = ticket.evidence.casefold() in row["task"].casefold()
    return Verdict(quoted, "The evidence must be copied from the ticket, word for word.")
