"""KV-cache compression for GGUF language models, on llama.cpp."""

from . import _native, presses
from ._evaluation import evaluate
from ._files import read_files
from ._model import Model
from ._native import (
    CacheStats,
    ContextOverflow,
    DiskError,
    Drafts,
    Error,
    Estimate,
    Files,
    Generation,
    InputError,
    KeptMap,
    ModelInfo,
    OutOfMemory,
    Rate,
    Report,
    Shelf,
    Source,
    Timings,
    UnsupportedModel,
    inspect,
    read_text,
)
from ._pipeline import KVPressTextGenerationPipeline, pipeline
from ._press import BasePress
from ._scorer import scorer
from ._sessions import Document, Session
from ._sweep import sweep
from .presses import *  # noqa: F403  (They are made from the C++ declarations.)

__version__ = _native.version()
__all__ = [
    "BasePress",
    "CacheStats",
    "ContextOverflow",
    "DiskError",
    "Document",
    "Drafts",
    "Error",
    "Estimate",
    "Files",
    "Generation",
    "InputError",
    "KVPressTextGenerationPipeline",
    "KeptMap",
    "Model",
    "ModelInfo",
    "OutOfMemory",
    "Rate",
    "Report",
    "Session",
    "Shelf",
    "Source",
    "Timings",
    "UnsupportedModel",
    "evaluate",
    "inspect",
    "pipeline",
    "read_files",
    "read_text",
    "scorer",
    "sweep",
]
__all__ += presses.__all__
