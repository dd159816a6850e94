"""Language models behind one small interface, and the transcript that saves what they answer."""

from .anthropic_model import AnthropicModel
from .image_text import ImageTextModel
from .local import LocalModel
from .model import BudgetExceeded, LanguageModel, Message, ModelError, Reply
from .openai_model import OpenAIModel
from .records import Exchange
from .replay import ReplayModel
from .transcript import Transcript

__all__ = [
    "AnthropicModel",
    "BudgetExceeded",
    "Exchange",
    "ImageTextModel",
    "LanguageModel",
    "LocalModel",
    "Message",
    "ModelError",
    "OpenAIModel",
    "ReplayModel",
    "Reply",
    "Transcript",
]
