"""Give it a task, a deadline and a tolerance for error. It returns the most reliable answer it can get in that time."""

from gearshift.errors import (
    CheckError,
    ConfigError,
    GearshiftError,
    ModelError,
    PlanError,
    PolicyError,
    Refuse,
    RunError,
    StorageError,
    ToolError,
    WorkspaceError,
)
from gearshift.models.call import Completion, ModelCall
from gearshift.orchestrator import Orchestrator
from gearshift.telemetry.trace import Trace
from gearshift.types.approval import ApprovalRequest, Pause, PendingCall
from gearshift.types.backend import Backend
from gearshift.types.budget import Budget, Limits
from gearshift.types.checks import Verdict
from gearshift.types.context import Context
from gearshift.types.conversation import PreparedReply
from gearshift.types.document import Document
from gearshift.types.journal import Journal
from gearshift.types.messages import Image, Message, ToolCall
from gearshift.types.model import Model, Prior
from gearshift.types.plan import Plan, Step
from gearshift.types.policy import Decision, Forecast, Outcome, PlanContext, Policy, RouteContext, TurnContext
from gearshift.types.result import Effect, Result, StepResult
from gearshift.types.routes import Backstop, Cascade, Council, Ensemble, Race, Relay, Route, Single
from gearshift.types.specialist import Specialist
from gearshift.types.task import Task
from gearshift.types.tool import Tool, ToolInvocation, tool

__all__ = [
    "ApprovalRequest",
    "Backend",
    "Backstop",
    "Budget",
    "Cascade",
    "CheckError",
    "Completion",
    "ConfigError",
    "Context",
    "Council",
    "Decision",
    "Document",
    "Effect",
    "Ensemble",
    "Forecast",
    "GearshiftError",
    "Image",
    "Journal",
    "Limits",
    "Message",
    "Model",
    "ModelCall",
    "ModelError",
    "Orchestrator",
    "Outcome",
    "Pause",
    "PendingCall",
    "Plan",
    "PlanContext",
    "PlanError",
    "Policy",
    "PolicyError",
    "PreparedReply",
    "Prior",
    "Race",
    "Refuse",
    "Relay",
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
    "ToolInvocation",
    "Trace",
    "TurnContext",
    "Verdict",
    "WorkspaceError",
    "tool",
]
