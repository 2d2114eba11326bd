"""The insides of the core that gearshift's own adapters may use. It is not public, and may change in any release."""

# ruff: noqa: F401
from typing import TYPE_CHECKING

from gearshift._util import registry, threads
from gearshift._util.forking import after_fork, disown, fork_safe_lock, keep_from_children
from gearshift._util.json_scanner import JsonScanner
from gearshift._util.loop_local import LoopLocal
from gearshift._util.shapes import resolve
from gearshift._util.text import as_text, to_jsonable
from gearshift._util.threads import in_thread
from gearshift._util.validation import (
    require_choice,
    require_count,
    require_number,
    require_options,
    summarize,
    unknown,
)
from gearshift.bulk.report import JobReport, TaskSummary, add_task, report_lines
from gearshift.bulk.results import Results, never_ran
from gearshift.engine.blocking import block_on, shut_down_loop
from gearshift.engine.engine import engine_of
from gearshift.engine.stream import RunStream
from gearshift.engine.turn_request import TurnOptions, turn_request
from gearshift.errors import Fault
from gearshift.forecast.learning.state import LearnedState, Observation, StepRecord
from gearshift.journal.approvals import ApprovalLog
from gearshift.journal.log import ANSWERS, HEADER, PAUSED, RESULT, JournalLog
from gearshift.models.endpoints import Endpoint
from gearshift.models.pool import ModelPool
from gearshift.prompts import paragraphs, prompt
from gearshift.runtime.policy import LoadedPolicy
from gearshift.runtime.request import RunOptions, TaskInput, history_of, run_id_of, task_message
from gearshift.runtime.turn import RETURNED_AT
from gearshift.strategies.delegate import delegate
from gearshift.telemetry.graph import Graph
from gearshift.telemetry.spans import Span
from gearshift.types.approval import Approvals, approvals_of
from gearshift.types.budget import require_budget
from gearshift.types.checks import Check
from gearshift.types.content import Formatted, result_content
from gearshift.types.json_schema import schema_output
from gearshift.types.model import TIERS, Lane
from gearshift.types.output import InvalidOutput, output_type
from gearshift.types.reply import CallDraft, Finish
from gearshift.types.result import guard_refused, result_data
from gearshift.types.routes import as_route

if TYPE_CHECKING:  # conversations are imported when the first one begins
    from gearshift.conversation.chat import Conversation
    from gearshift.conversation.turn import ConversationTurn
