"""What the notebooks stand on."""

from evil_lib.lessons.lesson import Lesson
from evil_lib.lessons.showing import show_comparison, show_shipped, show_source

__all__ = ["Lesson", "show_comparison", "show_shipped", "show_source"]
