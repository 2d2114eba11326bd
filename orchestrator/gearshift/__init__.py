"""Give it a task, a deadline and a tolerance for error. It returns the most reliable answer it can get in that time."""

from gearshift.budget import Budget, Limits
from gearshift.bulk.task import Task
from gearshift.checks import Verdict
from gearshift.context import Context
from gearshift.conversation.options import PreparedReply
from gearshift.errors import (
    CheckError,
    ConfigError,
    GearshiftError,
    ModelError,
    PlanError,
    PolicyError,
    RunError,
    StorageError,
    ToolError,
    WorkspaceError,
)
from gearshift.inference.backend import Backend
from gearshift.inference.model import Model, Prior
from gearshift.journal.protocol import Journal
from gearshift.messages import Image, Message, ToolCall
from gearshift.orchestrator import Orchestrator
from gearshift.planning.plan import Plan, Step
from gearshift.result import Effect, Result, StepResult
from gearshift.routing.policy import Decision, Forecast, Outcome, Policy, RouteContext
from gearshift.routing.routes import Cascade, Council, Ensemble, Race, Route, Single
from gearshift.specialist import Specialist
from gearshift.telemetry.trace import Trace
from gearshift.tools.approval import ApprovalRequest
from gearshift.tools.tool import Tool, tool

__all__ = [
    "ApprovalRequest",
    "Backend",
    "Budget",
    "Cascade",
    "CheckError",
    "ConfigError",
    "Context",
    "Council",
    "Decision",
    "Effect",
    "Ensemble",
    "Forecast",
    "GearshiftError",
    "Image",
    "Journal",
    "Limits",
    "Message",
    "Model",
    "ModelError",
    "Orchestrator",
    "Outcome",
    "Plan",
    "PlanError",
    "Policy",
    "PolicyError",
    "PreparedReply",
    "Prior",
    "Race",
    "Result",
    "Route",
    "RouteContext",
    "RunError",
    "Single",
    "Specialist",
    "Step",
    "StepResult",
    "StorageError",
    "Task",
    "Tool",
    "ToolCall",
    "ToolError",
    "Trace",
    "Verdict",
    "WorkspaceError",
    "tool",
]
