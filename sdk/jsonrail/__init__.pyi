from ._calls.prompting._nearest import Nearest
from ._client._async import Client
from ._client._stream import Stream
from ._client._sync import SyncClient, SyncStream
from ._documents import Document
from ._evaluation._label import load_labels
from ._evaluation._report import ConfidenceReport, ModelReport
from ._evaluation._run import Evaluation, evaluate
from ._guard._guard import Guard
from ._types._calibration import Calibration
from ._types._errors import (
    Abandoned,
    AuthenticationError,
    ConfigError,
    ConnectionFailed,
    ConstraintIgnored,
    ConstraintRefused,
    DeadlineExceeded,
    FirstTokenTimeout,
    InvalidOutput,
    JsonrailError,
    ModelNotFound,
    OutOfMemory,
    OutputError,
    PromptTooLong,
    RateLimited,
    ReasoningTimeout,
    Refused,
    Runaway,
    SchemaError,
    ServerError,
    StallTimeout,
    StringCut,
    TotalTimeout,
    Truncated,
)
from ._types._events import Event, ReasoningAdded, Repair, Restart, TextAdded, TextReplaced, ValueDone
from ._types._evidence import Evidence
from ._types._guard_options import Limits
from ._types._label import Label
from ._types._options import Options, Task, Timeouts
from ._types._outputs import Choice, Grammar, Quoted, Regex, Span, Tag, Tagged, TaggedText
from ._types._prompts import File
from ._types._result import Attempt, Result, Timings, Usage
from ._types._tools import Step, ToolCall, Tools
from ._wrap import wrap
from .backends._local import Local
from .backends._protocols import DialectName
from .backends._remote import Dialect, Remote

__all__ = [
    "Abandoned",
    "Attempt",
    "AuthenticationError",
    "Calibration",
    "Choice",
    "Client",
    "ConfidenceReport",
    "ConfigError",
    "ConnectionFailed",
    "ConstraintIgnored",
    "ConstraintRefused",
    "DeadlineExceeded",
    "Dialect",
    "DialectName",
    "Document",
    "Evaluation",
    "Event",
    "Evidence",
    "File",
    "FirstTokenTimeout",
    "Grammar",
    "Guard",
    "InvalidOutput",
    "JsonrailError",
    "Label",
    "Limits",
    "Local",
    "ModelNotFound",
    "ModelReport",
    "Nearest",
    "Options",
    "OutOfMemory",
    "OutputError",
    "PromptTooLong",
    "Quoted",
    "RateLimited",
    "ReasoningAdded",
    "ReasoningTimeout",
    "Refused",
    "Regex",
    "Remote",
    "Repair",
    "Restart",
    "Result",
    "Runaway",
    "SchemaError",
    "ServerError",
    "Span",
    "StallTimeout",
    "Step",
    "Stream",
    "StringCut",
    "SyncClient",
    "SyncStream",
    "Tag",
    "Tagged",
    "TaggedText",
    "Task",
    "TextAdded",
    "TextReplaced",
    "Timeouts",
    "Timings",
    "ToolCall",
    "Tools",
    "TotalTimeout",
    "Truncated",
    "Usage",
    "ValueDone",
    "evaluate",
    "load_labels",
    "wrap",
]
